"""Tests whether two samples of categories come from one distribution."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from systemone.protocol.drift import Signal

# Strict, because a server repeats the test for as long as it runs.
SIGNIFICANCE = 0.001
# With enough rows, a change that is too small to matter is significant too.
MIN_CHANGE = 0.02
MIN_ANSWERS = 100
# The usual condition for the chi-squared approximation.
MIN_EXPECTED = 5


def compare_distributions(training: Sequence[float], rows: int, recent: Sequence[int]) -> Signal:
    """`training` has the shares of `rows` rows, and `recent` has counts."""
    total = sum(recent)
    distance = float(np.abs(np.array(recent) / total - training).sum() / 2)
    if total < MIN_ANSWERS:
        return Signal(distance, None, drifted=False)
    p_value = _chi_squared_test(np.array([np.multiply(training, rows), recent]))
    return Signal(distance, p_value, p_value < SIGNIFICANCE and distance >= MIN_CHANGE)


def compare_shares(training: float, rows: int, count: int, total: int, *, worse: int) -> Signal:
    """Only a change with the sign of `worse` is drift."""
    both = compare_distributions([training, 1 - training], rows, [count, total - count])
    change = count / total - training
    return Signal(change, both.p_value, both.drifted and change * worse > 0)


def _chi_squared_test(table: NDArray[np.float64]) -> float:
    """Pearson's test of homogeneity. It allows for the training sample's own noise."""
    sizes = table.sum(axis=1)
    if not sizes.all():
        return 1.0
    table = _merge_rare(table, MIN_EXPECTED * sizes.sum() / sizes.min())
    if (columns := table.shape[1]) < 2:
        return 1.0
    expected = np.outer(sizes, table.sum(axis=0)) / sizes.sum()
    return float(chdtrc(columns - 1, ((table - expected) ** 2 / expected).sum()))


def _merge_rare(table: NDArray[np.float64], min_total: float) -> NDArray[np.float64]:
    """Joins columns, the rarest first, until each has `min_total` in both samples together."""
    totals = table.sum(axis=0)
    order = np.argsort(totals, kind="stable")
    starts, filled = [0], 0.0
    for end, total in enumerate(totals[order].tolist(), start=1):
        if (filled := filled + total) >= min_total:
            starts.append(end)
            filled = 0.0
    # What is left over joins the last full group.
    return np.add.reduceat(table[:, order], starts[:-1] or [0], axis=1)
