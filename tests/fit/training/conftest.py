import csv
import json
import shutil

import pytest
from click.testing import CliRunner

import systemone
from systemone.cli import main
from systemone.engines import loading
from systemone.engines.encoder.checkpoint import is_encoder
from tests.fake_encoder import fake_encoder
from tests.fakes import FakeEngine, byte_chat
from tests.fit.training.tickets import QUESTIONS, tickets


class Engines:
    """What was loaded in place of real models. A language model answers by `logprobs`."""

    def __init__(self):
        self.encoders, self.models = [], []
        self.logprobs = None

    def model(self, chat):
        self.models.append(engine := FakeEngine(chat))
        engine.logprobs = self.logprobs or engine.logprobs
        return engine

    async def load(self, entry, settings):
        if not (entry.encoder or (entry.source.folder and is_encoder(entry))):
            return self.model(byte_chat(entry.prompt))
        self.encoders.append(fake_encoder(entry))
        return self.encoders[-1]


@pytest.fixture(autouse=True)
def engines(monkeypatch, tmp_path):
    engines = Engines()
    monkeypatch.setattr(loading, "load_engine", engines.load)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return engines


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    path = tmp_path_factory.mktemp("classifier") / "triage"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "load_engine", Engines().load)
        return systemone.train(tickets(), QUESTIONS, path, max_error=0.05, cache=False).path


@pytest.fixture
def triage(trained_once, tmp_path):
    return str(shutil.copy(trained_once, tmp_path))


@pytest.fixture
def run(tmp_path):
    """Runs a command on `rows`, as `rows.csv`, and on `questions`."""

    def run(command, rows, *flags, questions=QUESTIONS):
        with open("rows.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        (tmp_path / "q.json").write_text(json.dumps(questions))
        asked = ["--questions", "q.json"] if questions else []
        arguments = [command, "rows.csv", *asked, *map(str, flags)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run
