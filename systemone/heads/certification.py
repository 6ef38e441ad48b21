"""A threshold with a proven error rate: Learn then Test, with exact binomial tests in sequence.

The thresholds and their order come from the fit's rows. Each is then tested on rows that the fit
did not see, and testing stops at the first failure, so no correction for their number is needed.
"""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.special import betainc

from systemone.heads.calibration.fitting import FEWEST_ROWS, Fit, fit
from systemone.heads.calibration.maps import Floats, Labels, Transform, log_softmax
from systemone.heads.calibration.stored import Threshold

CONFIDENCE = 0.95
STEPS = 50


class Judged(Struct):
    """For each answer, the probability of its likeliest option and whether that is wrong."""

    top: Floats
    wrong: NDArray[np.bool_]

    @classmethod
    def of(cls, logprobs: Floats, labels: Labels) -> "Judged":
        return cls(np.exp(logprobs.max(axis=1)), logprobs.argmax(axis=1) != labels)


class Shortfall(Struct):
    """The most promising threshold, which failed."""

    accepted: int
    wrong: int
    # Labelled rows in all, at which these rates would pass; None if the error is too high for any.
    rows_needed: int | None


def fewest_rows(max_error: float) -> int:
    """The labelled rows that are needed even if every answer is accepted and right."""
    return 2 * max(FEWEST_ROWS, math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-max_error)))


def fit_and_certify(
    logits: Floats, labels: Labels, max_error: float, temperature: float = 1.0
) -> tuple[Fit, Threshold | Shortfall]:
    """Fits on a random half of the rows, and tests on the other."""
    unseen, seen = np.array_split(np.random.default_rng(0).permutation(len(labels)), 2)
    fitted = fit(logits[seen], labels[seen], temperature)
    fitted.rows = seen
    guide = Judged.of(fitted.held_out, labels[seen])
    evidence = Judged.of(log_softmax(Transform(fitted.map)(logits[unseen])), labels[unseen])
    return fitted, certify(guide, evidence, max_error)


def certify(guide: Judged, evidence: Judged, max_error: float) -> Threshold | Shortfall:
    rows, certified = len(evidence.top), None
    for probability in _sequence(guide, rows, max_error):
        mistakes = evidence.wrong[evidence.top >= probability]
        accepted, wrong = len(mistakes), int(mistakes.sum())
        if _p_value(accepted, wrong, max_error) > 1 - CONFIDENCE:
            break
        certified = Threshold(probability, max_error, CONFIDENCE, rows, accepted, wrong)
    return certified or Shortfall(accepted, wrong, _rows_needed(rows, accepted, wrong, max_error))


def _sequence(guide: Judged, rows: int, max_error: float) -> list[float]:
    """Falling thresholds, from the one that is likeliest to pass on so many rows."""
    quantiles = np.quantile(guide.top, np.arange(1, STEPS) / STEPS)
    # Rounded down, so that no tie is broken by the last bit of a float.
    thresholds = sorted({0.0, *(math.floor(q * 1e9) / 1e9 for q in quantiles)}, reverse=True)

    def promise(threshold: float) -> tuple[float, float]:
        taken, scale = guide.top >= threshold, rows / len(guide.top)
        # The counted errors are noisy and the predicted ones may be biased, so both have a say.
        wrong = (guide.wrong[taken].sum() + (1 - guide.top[taken]).sum()) / 2
        return _p_value(taken.sum() * scale, wrong * scale, max_error), -threshold

    return thresholds[thresholds.index(min(thresholds, key=promise)) :]


def _p_value(accepted: float, wrong: float, max_error: float) -> float:
    """The chance of so few errors, were the true rate `max_error`: the binomial's lower tail."""
    return float(betainc(accepted - wrong, wrong + 1, 1 - max_error)) if wrong < accepted else 1.0


def _rows_needed(rows: int, accepted: int, wrong: int, max_error: float) -> int | None:
    if wrong >= max_error * accepted:
        return None
    growth = 1.0
    while _p_value(accepted * growth, wrong * growth, max_error) > 1 - CONFIDENCE:
        growth *= 1.02
    return math.ceil(2 * rows * growth)
