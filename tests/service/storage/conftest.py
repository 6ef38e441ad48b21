from tests.service.accounts.conftest import owner  # noqa: F401
