"""Evaluation metrics and their confidence intervals.

A run is first reduced to a few numbers a row, its outcomes. Every metric is a function of those,
so they are all that a later run needs to compare itself with this one.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from scipy.special import betaincinv

from systemone.heads.maps import Floats, Labels

Outcomes: TypeAlias = dict[str, Floats]
Metrics: TypeAlias = dict[str, float]
Interval: TypeAlias = tuple[float, float]
# Each metric's value and interval. The rows may be too alike to give an interval.
Estimates: TypeAlias = dict[str, tuple[float, Interval | None]]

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
    "changed_when_reversed": "changed",
}
FIELD_PROPORTIONS = ("value_accuracy", "null_precision", "null_recall")
# Shares of all rows, which two runs can be compared on row by row.
SHARES = ("accuracy", "coverage", "within_p10_p90", "changed_when_reversed")
PROPORTIONS = (*SHARES, "accepted_error", *FIELD_PROPORTIONS)
OPTION_METRICS = ("recall", "precision", "accepted_recall", "accepted_precision")
# The standard normal quantile for a 95% interval.
Z_INTERVAL = 1.96
ORDER = (
    *("accuracy", "log_loss", "ece", "brier", "macro_f1", "coverage", "accepted_error"),
    *(*FIELD_PROPORTIONS, "row_f1", "mean_error", "within_p10_p90", "changed_when_reversed"),
)


def padded(probabilities: Sequence[Sequence[float]]) -> Floats:
    """Where rows have their own options, one with fewer gives the rest a probability of 0."""
    table = np.zeros((len(probabilities), max(map(len, probabilities), default=0)))
    for row, own in zip(table, probabilities, strict=True):
        row[: len(own)] = own
    return table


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


def with_intervals(outcomes: Outcomes) -> Estimates:
    """A proportion gets an exact interval, and any other metric a bootstrap interval."""
    found: Estimates = {}
    averaged = _averaged(outcomes)
    resampled = _bootstrap(lambda rows: compute_metrics(take(outcomes, rows)), _count(outcomes))
    for name, (value, (low, high)) in resampled.items():
        if name in PROPORTIONS and len(averaged[name]):
            found[name] = share_with_interval(averaged[name])
        elif low < high:
            found[name] = value, (low, high)
        # Every resample was the same, which does not make further rows the same.
        elif name == "macro_f1":
            found[name] = value, _macro_f1_bounds(outcomes)
        elif name == "row_f1" and not math.isnan(value):
            rows = int((outcomes["rows"] > 0).sum())
            found[name] = value, _f1_bounds(rows * value / (2 - value), rows)
        else:
            found[name] = value, None
    return found


def by_option(outcomes: Outcomes) -> dict[int, Estimates]:
    """For the options that occur. The two `accepted_` metrics are those that `train` certifies."""
    labels, answers, found = outcomes["label"], outcomes["answer"], {}
    right = labels == answers
    for option in np.union1d(labels, answers):
        labelled, answered = labels == option, answers == option
        trials = [right[labelled], right[answered]]
        if "accept" in outcomes:
            accepted = outcomes["accept"] > 0
            trials += [(right | ~accepted)[labelled], right[answered & accepted]]
        estimates: Estimates = {
            name: share_with_interval(own) if len(own) else (math.nan, None)
            for name, own in zip(OPTION_METRICS, trials, strict=False)
        }
        found[int(option)] = estimates
    return found


def share_with_interval(shares: np.ndarray) -> tuple[float, Interval]:
    """The mean of the rows' shares, such as each row's share of right answers.

    Shares vary most when each is 0 or 1, so the exact interval also serves where all are equal.
    """
    if np.isin(shares, (0, 1)).all() or np.ptp(shares) == 0:
        return _mean(shares), exact_interval(float(shares.sum()), len(shares))
    return _bootstrap(lambda rows: {"mean": _mean(shares[rows])}, len(shares))["mean"]


def exact_interval(successes: float, trials: int) -> Interval:
    """The 95% Clopper-Pearson interval."""
    failures = trials - successes
    low = float(betaincinv(successes, failures + 1, 0.025)) if successes else 0.0
    high = float(betaincinv(successes + 1, failures, 0.975)) if failures else 1.0
    return low, high


def paired_interval(differences: Floats, smallest: float = 1.0) -> Interval:
    """Bonett and Price's, for the mean of each row's change in a share.

    Each side gets one more row in its favour, of at least `smallest`. Without them, as with a
    bootstrap, four rows that all favour one side would look like proof.
    """
    size = max(float(np.abs(differences).max()), smallest)
    rows = np.append(differences, [size, -size])
    margin = Z_INTERVAL * rows.std() / math.sqrt(len(rows))
    low, high = np.clip(rows.mean() + np.array([-margin, margin]), -1, 1).tolist()
    return low, high


def changes(before: Outcomes, after: Outcomes) -> dict[str, tuple[float, Interval]]:
    """The rows are paired: both runs are resampled with the same indices."""

    def difference(rows: Labels) -> Metrics:
        old, new = compute_metrics(take(before, rows)), compute_metrics(take(after, rows))
        return {name: new[name] - old[name] for name in new if name in old}

    found, old, new = _bootstrap(difference, _count(after)), _averaged(before), _averaged(after)
    for name in found.keys() & SHARES:
        value, (low, high) = found[name][0], paired_interval(new[name].astype(float) - old[name])
        found[name] = value, (min(low, value), max(high, value))
    return found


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
    labels, answers, bounds = outcomes["label"], outcomes["answer"], []
    for option in np.union1d(labels, answers):
        labelled, answered = labels == option, answers == option
        bounds.append(_f1_bounds((labelled & answered).sum(), (labelled | answered).sum()))
    low, high = np.mean(bounds, axis=0).tolist()
    return low, high


def _f1_bounds(both: float, either: int) -> Interval:
    """F1 is 2J / (1 + J), where the Jaccard index J is a proportion."""
    low, high = (2 * it / (1 + it) for it in exact_interval(both, either))
    return low, high
