"""Runs `examples/python` as it is written, on fake models."""

import runpy

import mcp  # noqa: F401  (it keeps the standard error of its import, which must not be capsys)
import pytest

from systemone.engines import loading
from tests.fakes import favouring
from tests.fit.training.conftest import Engines
from tests.sdk.typed.test_fields import present
from tests.servers import ROOT
from tests.tasks.extract.fakes import replying


@pytest.fixture
def example(word_server, engine, monkeypatch, capsys):
    def run(script):
        monkeypatch.setattr("sys.argv", [script, word_server[0].url])
        runpy.run_path(str(ROOT / "examples/python" / script))
        return capsys.readouterr().out.splitlines()

    return run


def test_typed(example, engine):
    engine.logits, engine.logprobs = replying(amount='"$49.90"', day='"3 March 2026"'), present
    ticket, charge = example("typed.py")
    assert ticket.startswith("Ticket(team=<Team.")
    assert charge == "Charge(amount=49.9, day=datetime.date(2026, 3, 3))"


def test_frame(example, monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "load_engine", Engines().load)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    right, _, rows, *_ = example("frame.py")[-1].split()
    assert int(right) > int(rows) / 2


def test_read_pdf(example, engine):
    engine.logits = replying(rent='"$950"')
    engine.logprobs = lambda prompt, labels: (
        favouring("Yes" if "One dog" in prompt else "No") if "dogs?" in prompt else present
    )(prompt, labels)
    assert example("read_pdf.py") == ["pets: 1.00, on page 3", "rent: 950, on page 2"]


def test_agent(example, engine):
    engine.logprobs = favouring("billing")
    assert example("agent.py") == ["decide extract rerank", "billing"]
