"""Runs the tutorial's commands as they are written, on the real encoder."""

import shlex
import shutil
import subprocess
import sys

import pytest

from tests.manual import blocks, page
from tests.servers import ROOT, ProcessServer

pytestmark = pytest.mark.real

PAGE = page("tutorial.md")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/tickets", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    train, evaluate, serve = (
        shlex.split(it) for it in blocks(PAGE, "sh") if it.startswith("systemone")
    )
    summary, printed = blocks(PAGE, "text")
    assert summary in python("-m", *train)
    assert "accepted_error" in python("-m", *evaluate)

    flags = [tmp_path / it if it == "triage" else it for it in serve[2:]]
    server = ProcessServer(tmp_path, *flags)
    try:
        (script,) = blocks(PAGE, "python")
        assert python("-c", script.replace("http://127.0.0.1:8000", server.url)) == printed
    finally:
        server.close()
