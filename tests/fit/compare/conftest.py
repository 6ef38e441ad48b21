import json
import logging
import pickle

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.engines import loading
from systemone.fit.compare import run
from systemone.fit.evals import metrics
from systemone.protocol.errors import SetupError
from tests.fake_encoder import fake_encoder
from tests.fakes import FakeEngine, byte_chat
from tests.fit.evals.workspace import QUESTIONS, overconfident, tickets, write_csv


def clueless(prompt, labels):
    return [-1.0 - index for index in range(len(labels))]


class Comparer:
    """Runs the command on fake models, which are loaded in this process and named `fake/NAME`."""

    def __init__(self, folder):
        self.folder = folder
        self.models = {"good": overconfident, "twin": overconfident, "clueless": clueless}
        self.loaded = []
        self.set_table(tickets(40), {name: QUESTIONS[name] for name in ("team", "refund")})

    def set_table(self, rows, questions=None):
        write_csv(self.folder / "in.csv", rows)
        if questions:
            (self.folder / "q.json").write_text(json.dumps(questions))

    async def load(self, entry, _):
        self.loaded.append(entry.name)
        if entry.encoder:
            return fake_encoder(entry)
        if entry.name not in self.models:
            raise SetupError("the weights are missing")
        engine = FakeEngine(byte_chat(entry.prompt))
        engine.logprobs = self.models[entry.name]
        return engine

    def run(self, models, *flags, status=0, command="compare"):
        """Returns all that it printed."""
        names = [part for name in models.split() for part in ("--model", f"fake/{name}")]
        arguments = [command, "in.csv", "--questions", "q.json", *names, *flags]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def results(self, models, *flags, **options):
        self.output = self.run(models, "--json", "out.json", *flags, **options)
        return json.loads((self.folder / "out.json").read_text())


@pytest.fixture
def comparer(tmp_path, monkeypatch):
    comparer = Comparer(tmp_path)
    monkeypatch.setattr(loading, "load_engine", comparer.load)
    monkeypatch.setattr(run, "run_isolated", lambda work: pickle.loads(pickle.dumps(work))())
    monkeypatch.setattr("systemone.service.local.release_memory", lambda: None)
    monkeypatch.setattr(metrics, "RESAMPLES", 100)
    # A command sets up the log, on a stream that ends with it.
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(log := logging.getLogger("systemone"), name, getattr(log, name))
    monkeypatch.chdir(tmp_path)
    return comparer
