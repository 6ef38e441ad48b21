"""Evaluation metrics and their confidence intervals.

A run is first reduced to a few numbers a row, its outcomes. Every metric is a function of those,
so they are all that a later run needs to compare itself with this one.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.special import betaincinv

from systemone.heads.maps import Floats, Labels

Outcomes: TypeAlias = dict[str, Floats]
Metrics: TypeAlias = dict[str, float]
Interval: TypeAlias = tuple[float, float]

BINS = 10
RESAMPLES = 1000
# As in scikit-learn: a probability of 0 for the right answer costs much, but not infinitely much.
MIN_PROBABILITY = float(np.finfo(np.float64).eps)
# The metrics that are the mean of one outcome.
MEANS = {
    "accuracy": "exact",
    "coverage": "accept",
    "mean_error": "error",
    "within_p10_p90": "within",
}
FIELD_PROPORTIONS = ("value_accuracy", "null_precision", "null_recall")
PROPORTIONS = ("accuracy", "coverage", "accepted_error", *FIELD_PROPORTIONS, "within_p10_p90")
ORDER = (
    *("accuracy", "log_loss", "ece", "brier", "macro_f1", "coverage", "accepted_error"),
    *(*FIELD_PROPORTIONS, "row_f1", "mean_error", "within_p10_p90"),
)


def question_outcomes(probabilities: Floats, labels: Labels, *, is_scale: bool) -> Outcomes:
    rows, options = probabilities.shape
    right = probabilities[np.arange(rows), labels]
    squared = np.maximum((probabilities**2).sum(axis=1) - 2 * right + 1, 0)
    outcomes = {
        "label": labels.astype(float),
        "answer": probabilities.argmax(axis=1).astype(float),
        "probability": probabilities.max(axis=1),
        "log_loss": -np.log(np.maximum(right, MIN_PROBABILITY)),
        "brier": squared / 2 if options == 2 else squared,
    }
    if is_scale:
        outcomes["error"] = np.abs(probabilities @ np.arange(options) - labels)
    return outcomes


def compute_metrics(outcomes: Outcomes) -> Metrics:
    """Every metric that these outcomes allow. A metric that applies to no row is NaN."""
    metrics = {name: _mean(values) for name, values in _averaged(outcomes).items()}
    if "label" in outcomes:
        labels, answers = outcomes["label"].astype(int), outcomes["answer"].astype(int)
        metrics["ece"] = _ece(outcomes["probability"], (labels == answers).astype(float))
        metrics["macro_f1"] = _macro_f1(labels, answers)
    if "right_rows" in outcomes:  # `rows` counts the labelled records and the extracted ones
        rows = outcomes["rows"].sum()
        metrics["row_f1"] = float(2 * outcomes["right_rows"].sum() / rows) if rows else math.nan
    return {name: metrics[name] for name in ORDER if name in metrics}


def with_intervals(outcomes: Outcomes) -> dict[str, tuple[float, Interval]]:
    """A proportion gets an exact interval, and any other metric a bootstrap interval."""
    found = _bootstrap(lambda rows: compute_metrics(take(outcomes, rows)), _count(outcomes))
    for name, values in _averaged(outcomes).items():
        # A forecast's row is itself a share of several steps, so it is no binomial trial.
        if name in PROPORTIONS and len(values) and np.isin(values, (0, 1)).all():
            found[name] = found[name][0], exact_interval(int(values.sum()), len(values))
    if "macro_f1" in found and found["macro_f1"][0] in (0, 1):  # every resample is the same
        found["macro_f1"] = found["macro_f1"][0], _macro_f1_bounds(outcomes)
    return found


def share_with_interval(shares: Floats) -> tuple[float, Interval]:
    """The mean of the rows' shares. Its interval is exact where every share is 0 or 1."""
    if np.isin(shares, (0, 1)).all():
        return _mean(shares), exact_interval(int(shares.sum()), len(shares))
    return _bootstrap(lambda rows: {"mean": _mean(shares[rows])}, len(shares))["mean"]


def exact_interval(successes: int, trials: int) -> Interval:
    """The 95% Clopper-Pearson interval."""
    failures = trials - successes
    low = float(betaincinv(successes, failures + 1, 0.025)) if successes else 0.0
    high = float(betaincinv(successes + 1, failures, 0.975)) if failures else 1.0
    return low, high


def changes(before: Outcomes, after: Outcomes) -> dict[str, tuple[float, Interval]]:
    """The rows are paired: both runs are resampled with the same indices."""

    def difference(rows: Labels) -> Metrics:
        old, new = compute_metrics(take(before, rows)), compute_metrics(take(after, rows))
        return {name: new[name] - old[name] for name in new if name in old}

    return _bootstrap(difference, _count(after))


def take(outcomes: Outcomes, rows: Labels) -> Outcomes:
    return {name: values[rows] for name, values in outcomes.items()}


def bin_of(probability: Floats) -> Labels:
    return np.minimum((probability * BINS).astype(np.intp), BINS - 1)


def _averaged(outcomes: Outcomes) -> dict[str, np.ndarray]:
    """For each metric that is a mean, the values of the rows that it applies to."""
    values: dict[str, np.ndarray] = {
        n: outcomes[key] for n, key in MEANS.items() if key in outcomes
    }
    if "label" in outcomes:
        values |= {name: outcomes[name] for name in ("log_loss", "brier")}
        values["accuracy"] = right = outcomes["label"] == outcomes["answer"]
        if "accept" in outcomes:
            values["accepted_error"] = ~right[outcomes["accept"] > 0]
    if "exact" in outcomes:
        is_null, said_null = outcomes["label_null"] > 0, outcomes["answer_null"] > 0
        values["value_accuracy"] = outcomes["exact"][~is_null]
        values["null_precision"], values["null_recall"] = is_null[said_null], said_null[is_null]
        if "accept" in outcomes:
            values["accepted_error"] = 1 - outcomes["exact"][outcomes["accept"] > 0]
    return values


def _bootstrap(
    statistic: Callable[[Labels], Metrics], rows: int
) -> dict[str, tuple[float, Interval]]:
    """Each value, with the middle 95% of its resamples."""
    generator = np.random.default_rng(0)
    resamples = [statistic(generator.integers(rows, size=rows)) for _ in range(RESAMPLES)]
    found = {}
    for name, value in statistic(np.arange(rows)).items():
        defined = [sample[name] for sample in resamples if not math.isnan(sample[name])]
        low, high = np.quantile(defined or [value], [0.025, 0.975]).tolist()
        # Resampling adds noise, which ECE counts as error, so its interval can lie above it.
        found[name] = value, (min(low, value), max(high, value))
    return found


def _count(outcomes: Outcomes) -> int:
    return len(next(iter(outcomes.values())))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else math.nan


def _ece(probability: Floats, right: Floats) -> float:
    gaps = np.bincount(bin_of(probability), weights=probability - right)
    return float(np.abs(gaps).sum() / len(right))


def _macro_f1(labels: Labels, answers: Labels) -> float:
    """Over the options that occur, as a label or as an answer."""
    occurrences = np.bincount(np.concatenate([labels, answers]))
    hits = np.bincount(labels[labels == answers], minlength=len(occurrences))
    return _mean(2 * hits[occurrences > 0] / occurrences[occurrences > 0])


def _macro_f1_bounds(outcomes: Outcomes) -> Interval:
    """The mean of each option's exact interval: F1 is 2J / (1 + J), and J is a proportion."""
    labels, answers, bounds = outcomes["label"], outcomes["answer"], []
    for option in np.union1d(labels, answers):
        labelled, answered = labels == option, answers == option
        bounds.append(exact_interval((labelled & answered).sum(), (labelled | answered).sum()))
    jaccard = np.array(bounds)
    low, high = (2 * jaccard / (1 + jaccard)).mean(axis=0).tolist()
    return low, high
