from systemone.engines.scheduling.admission import Budget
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
