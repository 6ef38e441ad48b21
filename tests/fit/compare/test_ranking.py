import numpy as np
import pytest

from systemone.fit.compare.ranking import Pair


@pytest.mark.parametrize(("wins", "distinct"), [(0, False), (4, False), (6, True)])
def test_a_few_rows_in_favour_of_one_side_are_no_proof(wins, distinct):
    """McNemar's exact test gives p = 0.125 for four such rows, and 0.031 for six."""
    pair = Pair.of("a", "b", np.array([1.0] * wins + [0.0] * (36 - wins)))
    assert pair.distinct is distinct
    assert pair.interval[0] < pair.difference < pair.interval[1]


@pytest.mark.parametrize(
    ("rows", "questions", "win", "loss"),
    [(20, 1, 0.1, 0.0), (36, 1, 0.05, 0.05), (300, 1, 0.2, 0.1), (30, 8, 0.05, 0.02)],
)
def test_the_interval_covers_the_true_difference(rows, questions, win, loss):
    shares = [win, loss, 1 - win - loss]
    trials = np.random.default_rng(0).choice([1, -1, 0], (1000, rows, questions), p=shares)
    intervals = [Pair.of("a", "b", it.mean(axis=1), 1 / questions).interval for it in trials]
    assert np.mean([low <= win - loss <= high for low, high in intervals]) > 0.935


def test_the_rows_that_it_asks_for_mostly_show_the_difference():
    differences = np.array([1.0] * 15 + [-1.0] * 10 + [0.0] * 75)
    needed = Pair.of("a", "b", differences).rows_needed
    trials = np.random.default_rng(0).choice(differences, (500, needed))
    assert 0.75 < np.mean([Pair.of("a", "b", it).distinct for it in trials]) < 0.9
