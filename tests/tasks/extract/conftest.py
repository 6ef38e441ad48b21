import pytest

from tests.servers import FakeServer
from tests.tasks.extract.fakes import WritingEngine


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    server = FakeServer({"data_dir": str(tmp_path_factory.mktemp("data"))}, WritingEngine)
    yield server
    server.close()


@pytest.fixture
def server(_shared):
    """One for a whole module, with an engine that writes and is as new for each test."""
    _shared.engine.__init__(_shared.engine.chat)
    return _shared
