import pytest

from systemone.service.accounts.ledger import DAY, Admit, Fail, Ledger, Reserve
from systemone.service.accounts.registry import set_account
from systemone.service.accounts.replays import ANONYMOUS
from tests.service.accounts.test_ledger_model import REPLIES_KEPT, SETTINGS, attempt, settling


@pytest.fixture
def connection(either_database, owner):
    with owner.database().opened(create=True) as connection:
        set_account(connection, "first", credits=10)
        yield connection


def test_old_requests_are_forgotten_and_their_days_are_kept(connection, owner):
    ledger = Ledger(SETTINGS)
    for day in range(4):
        ledger.run(connection, [settling(attempt(day, 1, key=str(day)))], day * DAY)
    ledger.prune(connection, 3 * DAY)
    assert owner.sql("SELECT request_id FROM requests") == [("2",), ("3",)]
    assert owner.sql("SELECT idempotency_key, size FROM receipts") == [("3", 500)]
    assert owner.sql("SELECT bytes FROM reply_totals") == [(500,)]
    assert owner.sql("SELECT count(*) FROM days") == [(4,)]


def test_without_keys_nothing_outgrows_the_cap(connection, owner):
    steps = [settling(attempt(number, ANONYMOUS, 0, key=str(number))) for number in range(100)]
    Ledger(SETTINGS).run(connection, steps, 0)
    assert owner.sql("SELECT idempotency_key FROM receipts ORDER BY id") == [("98",), ("99",)]
    assert owner.sql("SELECT bytes FROM reply_totals") == [(REPLIES_KEPT * 500,)]
    assert owner.sql("SELECT * FROM requests") == []


def test_each_step_of_a_batch_sees_those_before_it(connection, owner):
    first, second, failing = attempt(1, 1, 4, "a"), attempt(2, 1, 4, "a"), attempt(3, 1, 6)
    steps = [Reserve(first), Reserve(failing), Reserve(attempt(4, 1, 1)), Fail(failing, "X", 1)]
    steps += [settling(it) for it in (first, second, attempt(5, 1, 6), attempt(6, 1, 1))]
    outcomes = Ledger(SETTINGS).run(connection, steps, 0)
    refused = "INSUFFICIENT_CREDITS"
    summary = [getattr(it, "code", getattr(it, "charge", None)) for it in outcomes]
    assert summary == [None, None, refused, None, 4, 0, 6, refused]
    assert owner.balance("first") == 0
    assert owner.sql("SELECT requests, credits FROM days") == [(2, 10)]


def test_only_a_charge_that_was_made_is_refunded_and_only_once(connection, owner):
    ledger, made, lost = Ledger(SETTINGS), attempt("same", 1, 3), attempt("same", 1, 3)
    ledger.run(connection, [settling(attempt("same", 1, 1))], 1.7e9)
    ledger.run(connection, [settling(made)], 1.7e9 + 0.001)
    lost.recorded = (1.7e9 + 0.002, 0)
    for _ in range(2):
        ledger.refund(connection, [made, lost])
    assert owner.balance("first") == 9
    rows = owner.sql("SELECT code, credits FROM requests ORDER BY id")
    assert rows == [("OK", 1), ("OVERLOADED", 0)]
    assert owner.sql("SELECT requests, credits FROM days") == [(1, 1)]


def test_replicas_share_a_rate_limit_through_pruning_and_restarts(connection, owner):
    def granted(ledger, count, now):
        ledger.prune(connection, now)
        return sum(it.granted for it in ledger.run(connection, [Admit(1, 5)] * count, now))

    first, second = Ledger(SETTINGS), Ledger(SETTINGS)
    assert [granted(first, 2, 0), granted(second, 2, 30), granted(first, 9, 31)] == [2, 2, 1]
    assert [granted(Ledger(SETTINGS), 9, 59), granted(second, 9, 60)] == [0, 2]
    assert [granted(second, 4, 500), granted(first, 9, 501)] == [4, 1]
    assert owner.sql("SELECT count(*) FROM admissions") == [(2,)]
