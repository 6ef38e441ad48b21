import re

from tests.compatibility.surface import name_in, released, surface
from tests.servers import ROOT


def test_what_was_released_is_there_unless_the_changelog_lists_its_removal():
    lines = re.findall(r"^- Removed: (.*?):", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    removed = {name_in(name) for line in lines for name in re.findall(r"`(.+?)`", line)}
    assert sorted(fact for fact in released() - surface() if name_in(fact) not in removed) == []
