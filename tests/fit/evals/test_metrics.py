import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from systemone.fit.evals.metrics import changes, compute_metrics, question_outcomes, with_intervals
from systemone.fit.evals.report import risk_curve


def draw(rows, options, seed=0):
    generator = np.random.default_rng(seed)
    probabilities = generator.dirichlet([0.4] * options, rows)
    return probabilities, np.array([generator.choice(options, p=p) for p in probabilities])


def outcomes(probabilities, labels):
    return question_outcomes(np.array(probabilities), np.array(labels), is_scale=True)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize(("rows", "options"), [(200, 2), (200, 5), (30, 77)])
def test_the_scores_agree_with_scikit_learns(rows, options):
    probabilities, labels = draw(rows, options)
    probabilities[0] = np.roll(np.eye(options)[labels[0]], 1)  # sure, and wrong
    answers, every = probabilities.argmax(axis=1), range(options)
    expected = {
        "accuracy": metrics.accuracy_score(labels, answers),
        "log_loss": metrics.log_loss(labels, probabilities, labels=every),
        "brier": metrics.brier_score_loss(labels, probabilities, labels=every),
        "macro_f1": metrics.f1_score(labels, answers, average="macro"),
        "mean_error": metrics.mean_absolute_error(labels, probabilities @ every),
    }
    found = compute_metrics(outcomes(probabilities, labels))
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_ece_weighs_each_bins_gap_by_its_rows():
    probabilities = [[1.0, 0.0], [0.92, 0.08], [0.35, 0.65], [0.61, 0.39], [0.55, 0.45]]
    gaps = abs(1 - 1.92) + abs(2 - 1.26) + abs(0 - 0.55)
    assert compute_metrics(outcomes(probabilities, [0, 1, 1, 0, 1]))["ece"] == pytest.approx(
        gaps / 5
    )


def test_the_interval_of_accuracy_is_the_binomials():
    value, (low, high) = with_intervals(outcomes(*draw(1000, 3)))["accuracy"]
    half = 1.96 * np.sqrt(value * (1 - value) / 1000)
    assert (value - low, high - value) == pytest.approx((half, half), rel=0.15)


def test_pairing_shows_a_gain_that_two_intervals_would_hide():
    probabilities, labels = draw(300, 3)
    better = probabilities.copy()
    mended = np.flatnonzero(probabilities.argmax(axis=1) != labels)[:9]
    better[mended] = np.eye(3)[labels[mended]]
    before, after = outcomes(probabilities, labels), outcomes(better, labels)
    gain, (low, _) = changes(before, after)["accuracy"]
    assert 0 < low < gain == pytest.approx(0.03)
    assert with_intervals(before)["accuracy"][1][1] > compute_metrics(after)["accuracy"]


def test_the_risk_curve_accepts_equal_probabilities_together():
    coverage, risk = risk_curve(np.array([0.6, 0.9, 0.6, 0.5]), np.array([1.0, 0, 0, 1]))
    assert (coverage.tolist(), risk.tolist()) == ([0.25, 0.75, 1], [0, 1 / 3, 0.5])


@pytest.mark.parametrize("right", [0, 7, 20])
def test_a_proportion_has_the_exact_binomial_interval(right):
    found = outcomes([[0.9, 0.1]] * 20, [0] * right + [1] * (20 - right))
    intervals = with_intervals(found | {"accept": np.ones(20)})
    for name, count in {"accuracy": right, "accepted_error": 20 - right, "coverage": 20}.items():
        assert intervals[name][1] == pytest.approx(binomtest(count, 20).proportion_ci())
    low, high = intervals["macro_f1"][1]
    assert low < high
