"""Certified thresholds: on the error rate, by Learn then Test with exact binomial tests in
sequence, and on a reranker's recall.

Every labelled row is evidence, through a prediction by a model that was fitted without it. The
thresholds and their order come from the predicted probabilities, not from the counted errors, and
testing stops at the first failure, so no correction for their number is needed.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.special import bdtr, betainc

from systemone.heads.base import CutOff, Threshold
from systemone.heads.calibration.fitting import MIN_ROWS
from systemone.heads.calibration.maps import Floats, Labels

CONFIDENCE = 0.95
STEPS = 100
# Labels have mistakes that no model predicts. The first threshold allows for this share of them.
LABEL_NOISE = 0.01
# In place of a probability, for a row that no threshold accepts.
NEVER = -1.0


class Evidence(Struct):
    """Each held-out row's top probability and whether its answer is wrong.

    A cascade has a column for each stage. The first stage that reaches a threshold answers.
    """

    top: Floats
    wrong: NDArray[np.bool_]

    @classmethod
    def of(cls, stages: list[Floats], labels: Labels) -> "Evidence":
        """From each stage's log-probabilities."""
        return cls(
            np.column_stack([np.exp(stage.max(axis=1)) for stage in stages]),
            np.column_stack([stage.argmax(axis=1) != labels for stage in stages]),
        )

    def accepted(self, thresholds: Floats) -> NDArray[np.bool_]:
        """For each threshold, row and stage: whether that stage's answer is the accepted one."""
        reached = self.top >= thresholds[:, None, None]
        first: NDArray[np.bool_] = reached & (reached.cumsum(axis=2, dtype=np.int8) == 1)
        return first


class Shortfall(Struct):
    """The most promising threshold, which failed."""

    accepted: int
    wrong: int
    # The held-out rows with which these rates would pass; None if the error is too high for any.
    rows_needed: int | None


def min_rows(max_error: float) -> int:
    """The held-out rows that are needed even if every answer is accepted and right."""
    return max(MIN_ROWS, math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-max_error)))


def certify(evidence: Evidence, max_error: float) -> Threshold | Shortfall:
    quantiles = np.quantile(evidence.top.max(axis=1), np.arange(STEPS) / STEPS).clip(0, 1)
    # Falling, and rounded down so that no tie is broken by the last bit of a float.
    thresholds = np.unique(np.floor(quantiles * 1e9) / 1e9)[::-1]
    taken = evidence.accepted(thresholds)
    counts, mistakes, predicted = (
        (taken * values).sum(axis=(1, 2)) for values in (1, evidence.wrong, 1 - evidence.top)
    )
    predicted = predicted + min(LABEL_NOISE, max_error / 5) * counts
    # Testing starts at the threshold that the probabilities say is likeliest to pass.
    start = int(np.argmin([_p_value(*it, max_error) for it in zip(counts, predicted, strict=True)]))
    rows, certified = len(evidence.top), None
    for step in range(start, len(thresholds)):
        accepted, wrong = int(counts[step]), int(mistakes[step])
        if _p_value(accepted, wrong, max_error) > 1 - CONFIDENCE:
            break
        certified = Threshold(float(thresholds[step]), max_error, CONFIDENCE, rows, accepted, wrong)
    return certified or Shortfall(accepted, wrong, _rows_needed(rows, accepted, wrong, max_error))


def _p_value(accepted: float, wrong: float, max_error: float) -> float:
    """The chance of so few errors, were the true rate `max_error`: the binomial's lower tail."""
    return float(betainc(accepted - wrong, wrong + 1, 1 - max_error)) if wrong < accepted else 1.0


def _rows_needed(rows: int, accepted: int, wrong: int, max_error: float) -> int | None:
    if wrong >= max_error * accepted:
        return None
    growth = 1.0
    while _p_value(accepted * growth, wrong * growth, max_error) > 1 - CONFIDENCE:
        growth *= 1.02
    return math.ceil(rows * growth)


# A score moves in its last digits with the documents that are scored beside it.
MARGIN = 1e-4


def min_relevant(min_recall: float) -> int:
    """With fewer scores, even the lowest is too high a cut-off."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(min_recall))


def certify_recall(scores: Sequence[float], min_recall: float) -> CutOff:
    """From at least `min_relevant` independent scores of relevant documents.

    The cut-off with k scores below it loses too many only if at most k scores fell among the
    lowest `1 - min_recall` of their distribution, and that count is binomial.
    """
    count, missed = len(scores), 0
    while bdtr(missed + 1, count, 1 - min_recall) <= 1 - CONFIDENCE:
        missed += 1
    cut_off = sorted(scores)[missed] * (1 - MARGIN)
    kept = sum(score >= cut_off for score in scores)
    return CutOff(cut_off, min_recall, CONFIDENCE, count, kept)
