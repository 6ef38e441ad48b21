"""Runs the guides' examples as they are written, on fake models."""

import re
import runpy
import shlex
import shutil

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.engines import loading
from systemone.fit.evals import metrics
from tests.fakes import favouring
from tests.fit.training.conftest import Engines
from tests.manual import page
from tests.servers import ROOT


@pytest.fixture
def example(monkeypatch, capsys):
    def run(script, server):
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("sys.argv", [script, server.url])
        runpy.run_path(str(ROOT / "examples" / script))
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture
def commands(monkeypatch, tmp_path):
    """Runs a guide's commands, other than `serve`, in a copy of the examples."""
    monkeypatch.setattr(loading, "load_engine", Engines().load)
    monkeypatch.setattr(metrics, "RESAMPLES", 10)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    def run(text, folder=""):
        monkeypatch.chdir(tmp_path / folder)
        for line in re.findall(r"^systemone (?!serve)(.*)", text, re.MULTILINE):
            result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == 0, result.output
            yield result.output

    return run


def test_many_states(example, server):
    server.engine.logprobs = favouring("billing")
    printed = example("many_states.py", server)
    assert [line.partition(":")[0] for line in printed] == ["billing", "error", "billing"]


def test_large_taxonomy(example, start_fake):
    server = start_fake({"backend.shortlist_encoder": "minilm"})
    (printed,) = example("large_taxonomy.py", server)
    chosen, read = printed.split(", out of: ")
    assert "kettle" in chosen
    assert len(read.split(", ")) == 5


def test_long_state(example, server):
    server.engine.logprobs = lambda prompt, labels: [
        -1 if label.endswith("A") == ("fire broke" in prompt) else -5 for label in labels
    ]
    assert "fire broke" in "".join(example("long_state.py", server))


def test_rerank(example, commands, start_fake):
    (summary,) = commands(page("guides/rerank.md"))
    assert "16 of 16 relevant" in summary
    server = start_fake({"model": ["ms-marco"], "calibration": ["cut-off.json"]})
    assert "A refund" in example("rerank/rerank.py", server)[0]


def test_tags(commands):
    outputs = list(commands(page("guides/training.md", "Tags"), "examples/tags"))
    assert len(outputs) == 2
    for output in outputs:
        assert re.findall(r"^(card|pin|new|lost):", output, re.M) == ["card", "pin", "new", "lost"]
