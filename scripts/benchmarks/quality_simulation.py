"""How often a certified bound is broken, in a world where the true error rate can be known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from systemone.heads.base import Threshold
from systemone.heads.calibration.fitting import fit
from systemone.heads.calibration.maps import Floats, Labels, Transform, log_softmax
from systemone.heads.calibration.stored import Map
from systemone.heads.certification import Evidence, certify

POPULATION = 50_000

# From labelled rows and a bound to a map and a threshold, or to None.
Rule = Callable[[Floats, Labels, float], tuple[Map, float] | None]


@dataclass
class Tally:
    # Shares of the trials.
    certified: float
    broken: float
    # The mean share of rows that a threshold accepts.
    coverage: float


def certified(logits: Floats, labels: Labels, max_error: float) -> tuple[Map, float] | None:
    fitted = fit(logits, labels)
    outcome = certify(Evidence.of([fitted.held_out], labels), max_error)
    return (fitted.map, outcome.probability) if isinstance(outcome, Threshold) else None


def by_eye(logits: Floats, labels: Labels, max_error: float) -> tuple[Map, float] | None:
    """The control: the lowest threshold whose counted error is within the bound."""
    fitted = fit(logits, labels)
    evidence = Evidence.of([fitted.held_out], labels)
    top, wrong = evidence.top[:, 0], evidence.wrong[:, 0]
    order = np.argsort(-top)
    within = wrong[order].cumsum() <= max_error * np.arange(1, len(order) + 1)
    return (fitted.map, top[order][within][-1]) if within.any() else None


def simulate(rule: Rule, *, trials: int, rows: int, max_error: float) -> Tally:
    """A noul from a model that is too sure and leans to true, where 2% of the labels are wrong."""
    generator = np.random.default_rng(0)
    evidence = generator.normal(0, 3, POPULATION)
    p_true = 0.02 + 0.96 * expit(evidence)
    logits = np.column_stack([2.5 * evidence + 3, np.zeros(POPULATION)])
    errors, coverages = [], []
    for _ in range(trials):
        drawn = generator.integers(POPULATION, size=rows)
        labels = (generator.random(rows) > p_true[drawn]).astype(np.intp)
        if found := rule(logits[drawn], labels, max_error):
            says_true = np.exp(log_softmax(Transform(found[0])(logits))[:, 0])
            accepted = np.maximum(says_true, 1 - says_true) >= found[1]
            wrong = np.where(says_true >= 0.5, 1 - p_true, p_true)
            errors.append(wrong[accepted].sum() / max(accepted.sum(), 1))
            coverages.append(accepted.mean())
    broken = sum(error > max_error for error in errors)
    return Tally(len(errors) / trials, broken / trials, float(np.mean(coverages or [0])))
