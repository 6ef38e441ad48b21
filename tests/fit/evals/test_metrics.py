import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from systemone.fit.evals.metrics import (
    by_option,
    changes,
    compute_metrics,
    exact_interval,
    question_outcomes,
    with_intervals,
)
from systemone.fit.evals.report import format_interval, risk_curve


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


def test_each_options_recall_and_precision_agree_with_scikit_learns():
    found = outcomes(*draw(200, 4))
    precision, recall, *_ = metrics.precision_recall_fscore_support(found["label"], found["answer"])
    options = by_option(found).values()
    assert [it["recall"][0] for it in options] == pytest.approx(recall)
    assert [it["precision"][0] for it in options] == pytest.approx(precision)


def test_a_row_that_goes_to_a_person_is_not_missed():
    found = outcomes([[0.9, 0.1]] * 4 + [[0.1, 0.9]], [1, 1, 1, 0, 1])
    options = by_option(found | {"accept": np.array([1.0, 0, 0, 1, 0])})
    assert [options[1][name][0] for name in ("recall", "accepted_recall")] == [1 / 4, 3 / 4]
    assert options[1]["recall"][1] == pytest.approx(binomtest(1, 4).proportion_ci())
    assert [options[0][name][0] for name in ("precision", "accepted_precision")] == [1 / 4, 1 / 2]


def test_rows_that_are_all_right_give_no_interval_of_zero_width():
    ones = np.ones(20)
    records = {"exact": ones, "label_null": 0 * ones, "answer_null": 0 * ones}
    records |= {"right_rows": 3 * ones, "rows": 6 * ones}
    sure = outcomes([[1.0, 0.0]] * 20, [0] * 20)
    for found in (records, sure, {"error": 0 * ones, "within": ones / 2}):
        intervals = [interval for _, interval in with_intervals(found).values() if interval]
        assert min(high - low for low, high in intervals) > 0.05
    assert with_intervals(records)["row_f1"][1] == pytest.approx((0.908, 1), abs=1e-3)
    assert changes(sure, sure)["accuracy"][1] == pytest.approx((-0.126, 0.126), abs=1e-3)
    assert format_interval(exact_interval(10_000, 10_000)) == "0.999 to 1.000"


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
