import pytest

from systemone.monitoring.feedback.schema import decisions_database


@pytest.fixture
def connection(tmp_path):
    with decisions_database(tmp_path).opened(create=True) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield connection
