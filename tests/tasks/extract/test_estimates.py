import math
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from systemone.heads.logits import softmax
from systemone.protocol.fields import EstimateField
from systemone.tasks.extract.estimates import Range


def estimate(weights, **field):
    """`weights` maps options to their probabilities."""
    bins = Range(EstimateField(**field))
    assert weights.keys() <= set(bins.options(None))
    return bins.estimate([weights.get(option, 0) for option in bins.options(None)], quantiles=True)


def test_a_bin_is_even_inside():
    got = estimate({"20 to 30": 0.5, "70 to 80": 0.5}, min=0, max=100)
    assert (got.mean, got.p10, got.median, got.p90) == pytest.approx((50, 22, 30, 78))
    assert (got.quantiles[9], got.quantiles[49], got.quantiles[89]) == (got.p10, 30, got.p90)


def test_a_log_scale_has_bins_of_equal_ratio():
    got = estimate({"100 to 1000": 1}, min=1, max=1e10, scale="log")
    assert (got.median, got.mean) == pytest.approx((10**2.5, 900 / math.log(10)))


def test_what_lies_outside_counts_at_the_ends():
    got = estimate({"less than 0": 0.25, "more than 100": 0.75}, min=0, max=100)
    assert (got.p_below, got.p_above, got.p10, got.p90, got.mean) == (0.25, 0.75, 0, 100, 75)


def test_a_short_grid_gets_a_bin_for_each_point():
    bins = Range(EstimateField(min=0, max=0.3, step=0.1))
    assert bins.options("kg") == [
        *("less than 0 kg", "0 kg", "0.1 kg", "0.2 kg", "0.3 kg", "more than 0.3 kg")
    ]
    got = estimate({"0.2": 0.3, "0.3": 0.7}, min=0, max=0.3, step=0.1)
    assert (got.value, got.mean) == (0.3, pytest.approx(0.27))


def test_months_count_from_min_and_keep_to_the_calendar():
    field = {"min": "2024-01-31", "max": "2024-04-15", "step": "month"}
    assert Range(EstimateField(**field)).options(None) == ["2024-01-31", "2024-02-29", "2024-03-31"]
    got = estimate({"2024-01-31": 0.25, "2024-03-31": 0.75}, **field)
    assert (got.value, got.mean, got.p_below) == ("2024-03-31", "2024-03-16", None)


def test_a_narrow_range_keeps_its_options_apart():
    options = Range(EstimateField(min=1_000_000, max=1_000_001)).options(None)
    assert options[1:3] == ["1000000 to 1000000.1", "1000000.1 to 1000000.2"]


def ends(values):
    return st.lists(values, min_size=2, max_size=2, unique=True).map(sorted)


POSITIVE = st.floats(0, exclude_min=True, allow_infinity=False)
STEPS = st.none() | POSITIVE | st.sampled_from([0.1, 1, 5])
FIELDS = st.one_of(
    st.tuples(ends(st.floats(allow_nan=False, allow_infinity=False)), STEPS, st.just("linear")),
    st.tuples(ends(st.integers(-20, 20).map(float)), STEPS, st.just("linear")),
    st.tuples(ends(POSITIVE), STEPS, st.just("log")),
    st.tuples(
        ends(st.dates().map(date.isoformat)),
        STEPS | st.sampled_from(["month", "year"]),
        st.just("linear"),
    ),
)


@given(FIELDS, st.lists(st.floats(-800, 0), min_size=18, max_size=18))
def test_whatever_the_logits_quantiles_are_ordered_and_all_is_in_range(field, logits):
    (low, high), step, scale = field
    bins = Range(EstimateField(min=low, max=high, step=step, scale=scale))
    got = bins.estimate(softmax(logits[: len(bins.options(None))], 1), quantiles=True)
    assert len(got.quantiles) == 99
    assert got.quantiles == sorted(got.quantiles)
    assert all(low <= point <= high for point in [got.value, got.mean, *got.quantiles])
