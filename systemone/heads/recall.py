"""A cut-off with a certified recall: an order statistic of the relevant documents' scores."""

import math
from collections.abc import Sequence

from scipy.special import bdtr

from systemone.heads.calibration.stored import CutOff
from systemone.heads.certification import CONFIDENCE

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
