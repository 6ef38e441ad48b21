import pytest

from systemone.service.accounts.database import in_memory
from systemone.service.accounts.ledger import ANONYMOUS, DAY, Ledger
from systemone.service.accounts.registry import set_account
from tests.service.accounts.test_ledger_model import REPLIES_KEPT, SETTINGS, attempt, body_of


@pytest.fixture
def connection():
    connection = in_memory()
    set_account(connection, "first")
    yield connection
    connection.close()


def test_old_requests_are_forgotten_and_their_days_are_kept(connection):
    ledger = Ledger(connection, SETTINGS)
    for day in range(4):
        ledger.settle(attempt(day, 1, key=str(day)), b"", 1, 1, day * DAY)
    ledger.prune(3 * DAY)
    assert connection.execute("SELECT request_id FROM requests").fetchall() == [("2",), ("3",)]
    assert connection.execute("SELECT idempotency_key FROM receipts").fetchall() == [("3",)]
    assert connection.execute("SELECT count(*) FROM days").fetchone() == (4,)


def test_without_keys_nothing_outgrows_the_cap(connection):
    ledger = Ledger(connection, SETTINGS)
    for number in range(10):
        asked = attempt(number, ANONYMOUS, 0, key=str(number))
        ledger.settle(asked, body_of(asked), 1, 1, 0)
    for table, rows in {"receipts": REPLIES_KEPT, "replies": REPLIES_KEPT, "requests": 0}.items():
        assert connection.execute(f"SELECT count(*) FROM {table}").fetchone() == (rows,)
