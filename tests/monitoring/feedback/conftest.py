import pytest

from systemone.monitoring.feedback.schema import decisions_database
from tests.accounts.conftest import owner  # noqa: F401
from tests.training.conftest import engines, trained_once, triage  # noqa: F401


@pytest.fixture
def connection(tmp_path):
    with decisions_database(tmp_path).opened(create=True) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield connection
