import functools
import logging

import pytest

from systemone.fit.evals import metrics
from systemone.sdk import backends
from systemone.service.service import Service
from tests.fakes import FakeEngine, byte_chat
from tests.fit.evals.workspace import Workspace, overconfident


@pytest.fixture
def workspace(tmp_path, start_fake, monkeypatch):
    """The same biased model answers at the workspace's server and in this process."""

    async def load(entry, _):
        engine = FakeEngine(byte_chat(entry.prompt))
        engine.logprobs = overconfident
        return engine

    monkeypatch.setattr(backends, "Service", functools.partial(Service, load_engine=load))
    monkeypatch.setattr(metrics, "RESAMPLES", 100)
    # A command sets up the log, on a stream that ends with it.
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(log := logging.getLogger("systemone"), name, getattr(log, name))
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path, start_fake)
