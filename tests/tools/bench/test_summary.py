from array import array
from collections import Counter

import pytest

from systemone.tools.bench.load import ClosedLoop
from systemone.tools.bench.summary import summarise
from systemone.tools.bench.tally import Tally


def tally(milliseconds, lag_ms=0, **others):
    latencies = array("d", [value / 1000 for value in milliseconds])
    return Tally(latencies, 3 * len(latencies), lags=array("d", [lag_ms / 1000]), **others)


def summary(*rounds):
    return summarise("workload", "server", ClosedLoop(1), rounds)


def test_percentiles_pool_the_rounds_and_spreads_compare_them():
    result = summary(
        tally(range(1, 52), seconds=1, errors=Counter(timeout=1)),
        tally(range(52, 102), seconds=2, errors=Counter(timeout=2)),
    )
    latency = result.latency_ms
    assert (latency.p50, latency.p95, latency.p99) == pytest.approx((51, 96, 100))
    assert (result.requests_per_second, result.questions_per_second) == (101 / 3, 101)
    assert result.p50_spread == pytest.approx((76.5 - 26) / 51.25)
    assert result.throughput_spread == pytest.approx((51 - 25) / 38)
    assert result.errors == {"timeout": 3}


def test_one_round_has_no_spread():
    result = summary(tally([5], seconds=1))
    assert (result.p50_spread, result.throughput_spread) == (None, None)


@pytest.mark.parametrize(
    ("latency", "lag", "cpu", "sign"),
    [
        (10, 0, 0.9, "it used 90% of a core"),
        (10, 5, 0.1, "it ran 5.0 ms late at p95"),
        (500, 5, 0.1, None),
        (1, 1, 0.5, None),
    ],
)
def test_a_busy_or_late_generator_is_named(latency, lag, cpu, sign):
    result = summary(tally([latency], lag, seconds=1, cpu_seconds=cpu))
    assert result.warnings == ([f"the load generator is the limit: {sign}"] if sign else [])
