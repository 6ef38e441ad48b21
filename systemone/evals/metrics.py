"""Scores over rows, and their bootstrap intervals.

A run is first reduced to a few numbers a row, its outcomes. Every score is a function of those,
so they are all that a later run needs to compare itself with this one.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from systemone.heads.calibration.maps import Floats, Labels

Outcomes: TypeAlias = dict[str, Floats]
Metrics: TypeAlias = dict[str, float]
Interval: TypeAlias = tuple[float, float]

BINS = 10
RESAMPLES = 1000
# As in scikit-learn: a probability of 0 for the right answer costs much, but not infinitely much.
MIN_PROBABILITY = float(np.finfo(np.float64).eps)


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
    """Every score that these outcomes allow. One that no row counts for is NaN."""
    metrics = {}
    if "label" in outcomes:
        right = outcomes["label"] == outcomes["answer"]
        metrics = {
            "accuracy": _mean(right),
            "log_loss": _mean(outcomes["log_loss"]),
            "ece": _ece(outcomes["probability"], right.astype(float)),
            "brier": _mean(outcomes["brier"]),
            "macro_f1": _macro_f1(outcomes["label"].astype(int), outcomes["answer"].astype(int)),
        }
        if "accept" in outcomes:
            metrics["coverage"] = _mean(outcomes["accept"])
            metrics["accepted_error"] = _mean(~right[outcomes["accept"] > 0])
    if "exact" in outcomes:
        is_null, said_null = outcomes["label_null"] > 0, outcomes["answer_null"] > 0
        metrics = {
            "accuracy": _mean(outcomes["exact"]),
            "value_accuracy": _mean(outcomes["exact"][~is_null]),
            "null_precision": _mean(is_null[said_null]),
            "null_recall": _mean(said_null[is_null]),
        }
    if "error" in outcomes:
        metrics["mean_error"] = _mean(outcomes["error"])
    if "within" in outcomes:
        metrics["within_p10_p90"] = _mean(outcomes["within"])
    return metrics


def with_intervals(outcomes: Outcomes) -> dict[str, tuple[float, Interval]]:
    return _bootstrap(lambda rows: compute_metrics(take(outcomes, rows)), _count(outcomes))


def changes(before: Outcomes, after: Outcomes) -> dict[str, tuple[float, Interval]]:
    """The rows are paired: both runs are resampled at the same places."""

    def difference(rows: Labels) -> Metrics:
        old, new = compute_metrics(take(before, rows)), compute_metrics(take(after, rows))
        return {name: new[name] - old[name] for name in new if name in old}

    return _bootstrap(difference, _count(after))


def take(outcomes: Outcomes, rows: Labels) -> Outcomes:
    return {name: values[rows] for name, values in outcomes.items()}


def bin_of(probability: Floats) -> Labels:
    return np.minimum((probability * BINS).astype(np.intp), BINS - 1)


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
