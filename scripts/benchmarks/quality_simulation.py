"""How often a certified bound is broken, in a world where the true error rate can be known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from systemone.fit.maps import fit
from systemone.heads.base import Threshold
from systemone.heads.certification import Evidence, Goals, certify
from systemone.heads.maps import Floats, Labels, Map, Transform, log_softmax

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
    outcome = certify(Evidence([np.exp(fitted.held_out)], labels, labels >= 0), Goals(max_error))
    return (fitted.map, outcome.probability) if isinstance(outcome, Threshold) else None


def by_eye(logits: Floats, labels: Labels, max_error: float) -> tuple[Map, float] | None:
    """The control: the lowest threshold whose counted error is within the bound."""
    fitted = fit(logits, labels)
    top, wrong = np.exp(fitted.held_out.max(axis=1)), fitted.held_out.argmax(axis=1) != labels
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


def simulate_options(*, trials: int, rows: int, asked: bool = True) -> Tally:
    """Three options, of which 4% are fraud, from a model that is too sure.

    With `asked`, fraud's recall and the first option's precision are certified beside the error.
    Without, the bound counts as broken too if most frauds are accepted as another option.
    """
    generator = np.random.default_rng(0)
    evidence = generator.normal(0, [5, 5, 3], (POPULATION, 3)) - [0, 0, 4.5]
    p_true = 0.997 * np.exp(log_softmax(evidence)) + 0.001
    goals = Goals(0.05, {2: 0.9}, {0: 0.97}) if asked else Goals(0.1)
    broken, coverages = 0, []
    for _ in range(trials):
        drawn = generator.integers(POPULATION, size=rows)
        labels = (generator.random((rows, 1)) > p_true[drawn].cumsum(axis=1)).sum(axis=1)
        fitted = fit(2 * evidence[drawn], labels, matrix=False)
        found = certify(Evidence([np.exp(fitted.held_out)], labels, labels >= 0), goals)
        if isinstance(found, Threshold):
            served = np.exp(log_softmax(Transform(fitted.map)(2 * evidence)))
            accepted = np.array([found.accepts(row) for row in served.tolist()])
            answers = served.argmax(axis=1)
            wrong = 1 - p_true[np.arange(POPULATION), answers]
            missed = p_true[accepted & (answers != 2), 2].sum() / p_true[:, 2].sum()
            imprecise = asked and wrong[accepted & (answers == 0)].mean() > 0.03
            too_wrong = wrong[accepted].mean() > found.max_error
            broken += too_wrong or imprecise or missed > (0.1 if asked else 0.5)
            coverages.append(accepted.mean())
    return Tally(len(coverages) / trials, broken / trials, float(np.mean(coverages or [0])))
