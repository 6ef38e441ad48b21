import pytest

from systemone.service.feedback.schema import decisions_database
from tests.fit.training.conftest import engines, trained_once, triage  # noqa: F401
from tests.service.accounts.conftest import owner  # noqa: F401


@pytest.fixture
def connection(tmp_path):
    with decisions_database(tmp_path).opened(create=True) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield connection
