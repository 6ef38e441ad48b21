"""The manual's text, for the tests that run its examples."""

import re

from tests.servers import ROOT

DOCS = ROOT / "docs"


def page(name, heading=None):
    """A whole page, or its section under a second-level heading."""
    text = (DOCS / name).read_text()
    return text.split(f"\n## {heading}\n")[1].partition("\n## ")[0] if heading else text


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
