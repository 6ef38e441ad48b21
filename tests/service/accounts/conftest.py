import pytest

from tests.service.accounts.owner import Owner


@pytest.fixture
def owner(tmp_path):
    """Of the data folder that `start_fake` uses."""
    return Owner(tmp_path / "data")
