"""The audit's statistics: from a head's audited answers to its alarm. `audits.py` stores them.

The test that an error rate is at most a bound is anytime-valid, and also finds a late change. For
each higher error rate, and each label at which it could have begun, the likelihood ratio
against the bound is a nonnegative supermartingale while the bound holds. So is their weighted mean,
the evidence, which starts at 1. By Ville's inequality it ever reaches 1 / ALPHA with a probability
of at most ALPHA, however often it is looked at. An option's recall or precision is tested likewise
on the outcomes that it is about, and a head's evidence is the mean over its figures.
"""

from collections.abc import Iterable
from typing import Literal, TypeVar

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
    """An answer that was drawn at random, whatever its option, and then labelled."""

    time: float
    wrong: bool
    # The accepted option, if any, and the right one, as a label names them. Unset: not recorded.
    answer: Label | UnsetType
    label: Label | UnsetType


class OptionAudit(Struct, frozen=True):
    """Of a certified recall or precision."""

    figure: Literal["recall", "precision"]
    option: Label
    minimum: float
    # The outcomes with this label, or with this answer, and those accepted wrongly.
    audited: int = 0
    wrong: int = 0
    wealth: list[float] | None = None

    def is_about(self, outcome: AuditOutcome) -> bool:
        return self.option == (outcome.label if self.figure == "recall" else outcome.answer)

    def __str__(self) -> str:
        option = str(self.option).lower() if isinstance(self.option, bool) else self.option
        return f"{self.figure} of {self.minimum * 100:g}% for `{option}`"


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
    # The option's figure that raised the alarm, in words. None: the error rate.
    broken: str | None = None
    options: list[OptionAudit] = []

    def restarted(self) -> "AuditStatus":
        options = [OptionAudit(it.figure, it.option, it.minimum) for it in self.options]
        return AuditStatus(self.name, self.file, self.drawn, options=options)


Tally = TypeVar("Tally", AuditStatus, OptionAudit)


def advance(
    max_error: float,
    status: AuditStatus,
    saved: list[float] | None,
    outcomes: Iterable[AuditOutcome],
) -> tuple[AuditStatus, list[float] | None]:
    """The audit after more outcomes, and the state to be `saved`, which is None at the start."""
    for outcome in outcomes:
        if outcome.answer is not None:
            status, saved = _count(status, outcome), _update(max_error, saved, status, outcome)
        options = [
            structs.replace(
                _count(it, outcome), wealth=_update(1 - it.minimum, it.wealth, it, outcome)
            )
            if it.is_about(outcome)
            else it
            for it in status.options
        ]
        # An error rate of 1 stands for none.
        figures: dict[str | None, float] = (
            {None: _evidence(saved, status)} if max_error < 1 else {}
        ) | {str(it): _evidence(it.wealth, it) for it in options}
        evidence = sum(figures.values()) / len(figures)
        status = structs.replace(status, options=options, evidence=evidence)
        if status.alarm is None and evidence >= ALARM_EVIDENCE:
            broken = max(figures, key=lambda it: figures[it])
            status = structs.replace(status, alarm=outcome.time, broken=broken)
    return status, saved


def _count(tally: Tally, outcome: AuditOutcome) -> Tally:
    return structs.replace(tally, audited=tally.audited + 1, wrong=tally.wrong + outcome.wrong)


def _update(
    rate: float, saved: list[float] | None, before: Tally, outcome: AuditOutcome
) -> list[float]:
    wealth: Floats = np.array(saved) if saved else SequentialTest.start()
    return [*map(float, SequentialTest(rate).update(wealth, before.audited + 1, outcome.wrong))]


def _evidence(saved: list[float] | None, tally: Tally) -> float:
    return float(SequentialTest.evidence(np.array(saved), tally.audited)) if saved else 1.0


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
