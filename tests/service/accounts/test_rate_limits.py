from hypothesis import given
from hypothesis import strategies as st

from systemone.service.accounts.rate_limits import RateLimiter


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 40)), max_size=40))
def test_a_request_is_granted_just_when_the_last_minute_has_room(steps):
    rates, granted, now = RateLimiter(), [], 0
    for who, pause in steps:
        now += pause
        recent = [time for other, time in granted if other == who and time > now - 60]
        allowance = rates.take(who, 3, now)
        assert allowance.granted == (len(recent) < 3)
        assert allowance.remaining == max(0, 2 - len(recent))
        assert now + allowance.seconds == min([*recent, now]) + 60
        granted += [(who, now)] * allowance.granted


def test_the_wait_is_right_after_the_limit_is_lowered():
    rates = RateLimiter()
    for second in range(5):
        rates.take("a", 5, second)
    wait = rates.take("a", 2, 10).seconds
    assert not rates.take("a", 2, 10 + wait - 0.5).granted
    assert rates.take("a", 2, 10 + wait).granted


def test_quiet_callers_are_forgotten():
    rates = RateLimiter()
    for second in range(1000):
        rates.take(second, 60, second)
    assert len(rates) == 60
