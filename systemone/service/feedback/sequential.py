"""The audit's statistics: from a head's audited answers to its alarm. `audits.py` stores them.

The test that an error rate is at most a bound is anytime-valid, and also finds a late change. For
each higher error rate, and each label at which it could have begun, the likelihood ratio
against the bound is a nonnegative supermartingale while the bound holds. So is their weighted mean,
the evidence, which starts at 1. By Ville's inequality it ever reaches 1 / ALPHA with a probability
of at most ALPHA, however often it is looked at.
"""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct, UnsetType, structs
from numpy.typing import ArrayLike

from systemone.heads.maps import Floats
from systemone.protocol.feedback import Label

ALPHA = 0.05
ALARM_EVIDENCE = 1 / ALPHA
# The higher error rates, as multiples of the bound's odds.
ODDS_RATIOS = np.array([1.5, 2.5, 4.0, 10.0])
# Half the weight is on a bound that never held. Half the rest is on a change within these labels.
MEDIAN_CHANGE = 200
# Keeps a float finite. Lowering a supermartingale leaves it one.
MAX_WEALTH = 1e100


class AuditOutcome(Struct, frozen=True):
    """An accepted answer that was drawn at random, whatever its option, and then labelled."""

    time: float
    wrong: bool
    # The option that was given, and the right one, as a label names them. Unset: not recorded.
    answer: Label | UnsetType
    label: Label | UnsetType


class AuditStatus(Struct, frozen=True):
    """A head's audit since it was first used."""

    name: str = ""
    file: str = ""
    # Accepted answers that were drawn, those of them that are labelled, and the wrong among those.
    drawn: int = 0
    audited: int = 0
    wrong: int = 0
    evidence: float = 1.0
    # When the evidence first reached ALARM_EVIDENCE. Later labels do not take it back.
    alarm: float | None = None


def advance(
    max_error: float,
    status: AuditStatus,
    saved: list[float] | None,
    outcomes: Iterable[AuditOutcome],
) -> tuple[AuditStatus, list[float]]:
    """The audit after more outcomes, and the state to be `saved`, which is None at the start."""
    test = SequentialTest(max_error)
    wealth = np.array(saved) if saved else test.start()
    for outcome in outcomes:
        audited, wrong = status.audited + 1, status.wrong + outcome.wrong
        wealth = test.update(wealth, audited, outcome.wrong)
        evidence = float(test.evidence(wealth, audited))
        status = structs.replace(status, audited=audited, wrong=wrong, evidence=evidence)
        if status.alarm is None and evidence >= ALARM_EVIDENCE:
            status = structs.replace(status, alarm=outcome.time)
    return status, wealth.tolist()


class SequentialTest:
    """`wealth` has a number for each higher rate. Leading axes hold independent runs."""

    def __init__(self, max_error: float) -> None:
        self._if_right = 1 / (1 - max_error + max_error * ODDS_RATIOS)
        self._if_wrong = ODDS_RATIOS * self._if_right

    @staticmethod
    def start() -> Floats:
        return np.zeros(len(ODDS_RATIOS))

    def update(self, wealth: Floats, number: int, wrong: ArrayLike) -> Floats:
        """After the label of this `number`, which counts from 1."""
        ratios = np.where(np.expand_dims(wrong, -1), self._if_wrong, self._if_right)
        weight = _weight_after(number - 1) - _weight_after(number)
        updated: Floats = np.minimum((wealth + weight) * ratios, MAX_WEALTH)
        return updated

    @staticmethod
    def evidence(wealth: Floats, number: int) -> Floats:
        evidence: Floats = wealth.mean(axis=-1) + _weight_after(number)
        return evidence


def _weight_after(number: int) -> float:
    """Of the changes that begin after this label."""
    return 0.5 * MEDIAN_CHANGE / (MEDIAN_CHANGE + number - 1) if number else 1.0
