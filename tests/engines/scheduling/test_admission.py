import pytest

from systemone.engines.scheduling import admission
from systemone.engines.scheduling.admission import Budget, LoadShedder
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError

ANYONE = RequestContext()
HEAVY, LIGHT = RequestContext(account=1), RequestContext(account=2)


def admits(budget, amount, context=ANYONE):
    try:
        budget.check(amount, context)
    except SystemOneError:
        return False
    return True


def test_an_empty_budget_admits_a_request_of_any_size():
    assert admits(Budget(100, "tokens"), 1000)


def test_huge_requests_leave_space_for_small_ones():
    budget = Budget(100, "tokens")
    with budget.hold(45, ANYONE):
        assert (admits(budget, 45), admits(budget, 5)) == (False, True)
    assert budget.used == 0


def test_an_urgent_request_is_admitted_where_others_are_not():
    budget = Budget(100, "tokens")
    with budget.hold(99, ANYONE):
        admitted = [admits(budget, 10, RequestContext(priority=it)) for it in (1, 0, -1)]
    assert admitted == [False, False, True]


def test_an_account_that_fills_the_budget_leaves_another_its_share():
    budget = Budget(100, "tokens")
    with budget.hold(5000, HEAVY):
        assert (admits(budget, 1, HEAVY), admits(budget, 10, LIGHT)) == (False, True)
        with budget.hold(10, LIGHT):
            assert (admits(budget, 20, LIGHT), admits(budget, 21, LIGHT)) == (True, False)


def test_a_share_grows_back_when_the_other_account_leaves():
    budget = Budget(100, "tokens")
    with budget.hold(40, HEAVY):
        with budget.hold(1, LIGHT):
            assert not admits(budget, 30, HEAVY)
        assert admits(budget, 30, HEAVY)


def test_an_account_that_is_refused_again_and_again_is_shed_for_a_period(monkeypatch):
    now, shedder, read = 1.0, LoadShedder(), []
    monkeypatch.setattr(admission.time, "monotonic", lambda: now)

    def send(context, code="OVERLOADED"):
        with shedder.guard(context):
            read.append(context)
            raise SystemOneError(code, "the queue is full", retry_after=1)

    def read_of(context, *code):
        read.clear()
        for _ in range(20):
            with pytest.raises(SystemOneError, match="the queue is full") as refused:
                send(context, *code)
            assert refused.value.retry_after == 1
        return len(read)

    assert [read_of(HEAVY), read_of(HEAVY), read_of(LIGHT, "INVALID_REQUEST")] == [8, 0, 20]
    now += admission.PERIOD_SECONDS
    assert read_of(HEAVY) == 8
