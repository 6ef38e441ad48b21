"""Runs the guide's commands as they are written, on the real encoder, under constant traffic."""

import json
import re
import runpy
import shlex
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from systemone.cli import main
from tests.manual import blocks, page
from tests.servers import ROOT
from tests.service.feedback.calls import decide, metric

pytestmark = pytest.mark.real

PAGE = page("guides/feedback.md", "The whole loop")


def keep_asking(server, stop):
    """The fingerprints of its answers. A temperature keeps them out of the audit and of drift."""
    questions, fingerprints = json.loads(Path("questions.json").read_text()), set()
    while True:
        last = stop.wait(0.02)
        reply = decide(server, "Where is my parcel?", questions, temperature=1)
        fingerprints.add(reply["diagnostics"]["fingerprint"])
        if last:
            return fingerprints


def test_train_serve_change_alarm_review_export_train_and_reload(
    tmp_path, monkeypatch, capsys, start_process
):
    shutil.copytree(ROOT / "examples/tickets", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    printed, alarms = [], []

    def run(program, *words):
        if program == "cp":
            shutil.copy(*words)
        elif program == "python":
            monkeypatch.setattr(sys, "argv", [*words, server.url])
            runpy.run_path(words[0])
            printed.extend(capsys.readouterr().out.splitlines())
            alarms.append(metric(server, "audit_alarm", question="team"))
        else:
            result = CliRunner().invoke(main, words, catch_exceptions=False)
            is_right = (
                "team: no drift" in result.output if "drift" in words else not result.exit_code
            )
            assert is_right, result.output

    train, serve, *rest = map(shlex.split, "".join(blocks(PAGE, "sh")).splitlines())
    run(*train)
    server, stop = start_process(serve[2], tmp_path / serve[3]), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        traffic = thread.submit(keep_asking, server, stop)
        try:
            for command in rest:
                run(*command)
        finally:
            stop.set()
    assert len(traffic.result()) == 2
    assert alarms == [0, 0, 1, 1, 0]
    # A borderline ticket may fall the other way on another CPU.
    for line, promised in zip(printed, "".join(blocks(PAGE, "text")).splitlines(), strict=True):
        assert counts(line) == pytest.approx(counts(promised), abs=2), line

    run("cp", "triage.earlier", "triage")
    run("systemone", "reload", "--config", "monitored.yaml")
    assert metric(server, "accept_suspended", question="team") == 1
    codes = re.findall(r'requests_total\{code="(\w+)"', server.http.get("/metrics").text)
    assert set(codes) == {"OK"}


def counts(line):
    return list(map(int, re.findall(r"\d+", line)))
