import functools
import logging

import pytest

from systemone.evals import metrics
from systemone.runtime.service import Service
from systemone.sdk import backends
from tests.evals.workspace import Workspace, overconfident
from tests.fakes import FakeEngine, byte_chat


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
