import os
import stat

import pytest

from systemone.config.atomic import check_writable, replacing, write_file
from systemone.protocol.errors import SetupError
from tests.config.full_disk import full_disk


@pytest.fixture
def existing(tmp_path):
    (tmp_path / "a.json").write_text("good")
    return tmp_path / "a.json"


def test_a_full_disk_is_reported_with_the_files_name_and_leaves_it_whole(existing):
    with pytest.raises(SetupError, match=r"a\.json: cannot be written"), full_disk(10):
        write_file(existing, b"x" * 100)
    assert existing.read_text() == "good"
    assert list(existing.parent.iterdir()) == [existing]


def test_readers_see_the_earlier_file_until_the_end_and_after_an_interruption(existing):
    def write_half():
        with replacing(existing) as temporary:
            temporary.write_text("half")
            assert existing.read_text() == "good"
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [file.read_text() for file in existing.parent.iterdir()] == ["good"]


def test_permissions_and_a_symbolic_link_are_kept(existing):
    existing.chmod(0o640)
    (link := existing.with_name("link.csv")).symlink_to(existing)
    with replacing(link) as temporary:
        assert temporary.suffix == ".csv"
        temporary.write_text("new")
    assert (link.is_symlink(), existing.read_text()) == (True, "new")
    assert stat.S_IMODE(existing.stat().st_mode) == 0o640


@pytest.mark.parametrize("name", ["a.json", "new.json"])
def test_a_private_file_is_private_while_it_is_written(existing, name):
    with replacing(existing.with_name(name), mode=0o600) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    assert stat.S_IMODE(existing.with_name(name).stat().st_mode) == 0o600


def test_a_pipe_and_a_redirected_descriptor_are_written_in_place(existing):
    os.mkfifo(pipe := existing.with_name("pipe"))
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_file(pipe, b"streamed")
    assert os.read(reader, 100) == b"streamed"
    os.close(reader)
    with existing.open("rb") as opened:
        write_file(f"/dev/fd/{opened.fileno()}", b"redirected")
        assert opened.read() == b"redirected"


def test_a_missing_folder_or_a_read_only_file_is_refused(existing, monkeypatch):
    with pytest.raises(SetupError, match="its folder does not exist"):
        check_writable(existing.parent / "none/a.json")
    monkeypatch.setattr(os, "access", lambda path, _: path != existing)  # root may write anything
    for attempt in (check_writable, lambda path: write_file(path, b"new")):
        with pytest.raises(SetupError, match="read-only"):
            attempt(existing)
    assert existing.read_text() == "good"
