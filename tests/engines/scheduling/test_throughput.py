import pytest

from systemone.engines.scheduling.throughput import ThroughputEstimate


def after(jobs):
    """The estimate after jobs of (tokens, seconds, finished) that ran one at a time."""
    now = [0]
    estimate = ThroughputEstimate(lambda: now[0])
    for tokens, seconds, finished in jobs:
        estimate.begin()
        now[0] += seconds
        estimate.end(tokens, finished=finished)
    return estimate.tokens_in(1)


def test_shared_time_counts_once_and_idle_time_not_at_all():
    estimate = ThroughputEstimate(iter([0, 0.1, 0.2, 500, 500.1]).__next__)
    for at_once in (2, 1):
        for _ in range(at_once):
            estimate.begin()
        for _ in range(at_once):
            estimate.end(40)
    assert estimate.tokens_in(2) == pytest.approx(800)


def test_it_follows_an_engine_that_slows_down():
    assert after([(30_000, 1, True), (3_000, 300, True)]) == pytest.approx(10, rel=0.01)


def test_large_requests_that_time_out_leave_it_as_it_was():
    assert after([(300, 1, True), *[(4_000, 5, False)] * 20]) == pytest.approx(300)


def test_small_requests_that_time_out_lower_it():
    assert after([(300, 1, True), *[(50, 30, False)] * 20]) == pytest.approx(50 / 30, rel=0.01)
