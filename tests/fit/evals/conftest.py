import functools
import logging

import pytest

from systemone.engines import loading
from systemone.fit.evals import metrics
from systemone.sdk import backends
from systemone.service.service import Service
from tests.fake_encoder import fake_encoder
from tests.fakes import FakeEngine, byte_chat
from tests.fit.evals.workspace import Workspace, overconfident


@pytest.fixture
def workspace(tmp_path, start_fake, monkeypatch):
    """The same biased model answers at the workspace's server and in this process."""

    async def load(entry, _):
        if entry.encoder:
            return fake_encoder(entry)
        engine = FakeEngine(byte_chat(entry.prompt))
        engine.logprobs = overconfident
        return engine

    monkeypatch.setattr(backends, "Service", functools.partial(Service, load_engine=load))
    monkeypatch.setattr(loading, "load_engine", load)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(metrics, "RESAMPLES", 100)
    # A command sets up the log, on a stream that ends with it.
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(log := logging.getLogger("systemone"), name, getattr(log, name))
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path, start_fake)
