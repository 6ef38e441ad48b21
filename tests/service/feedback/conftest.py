import pytest

from systemone.service.feedback import store
from systemone.service.storage.tables import DECISIONS
from tests.fit.training.conftest import engines, trained_once, triage  # noqa: F401
from tests.service.accounts.conftest import owner  # noqa: F401


@pytest.fixture
def connection(either_database, owner):  # noqa: F811
    with (database := owner.database(DECISIONS)).opened(create=True) as connection:
        database.commit_lazily(connection)
        yield connection


@pytest.fixture(autouse=True)
def _no_other_server(monkeypatch):
    monkeypatch.setattr(store, "OTHER_SERVER_SECONDS", 0)
