"""Certifies a rule for accepting answers, by Learn then Test with exact binomial tests.

Every labelled row is evidence, through a prediction by a model that was fitted without it. Each
figure has a threshold of its own, which is lowered along a fixed sequence until a test fails, so
the number of thresholds needs no correction. The figures share the 5% equally (Bonferroni).
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct, structs
from scipy.special import bdtr, betainc, expit, logit

from systemone.heads.base import MIN_PROBABILITY, CutOff, OptionBound, Threshold
from systemone.heads.maps import Flags, Floats, Labels

CONFIDENCE = 0.95
# The thresholds that are tested, falling in equal steps of log-odds to a half.
THRESHOLDS = expit(np.linspace(16, 0, 321))
# In log-odds. What is served was fitted on all rows, so its probabilities differ a little from the
# held-out ones. Many rows may have nearly the same one, and must not cross a threshold together.
MARGIN = 0.1
# Labels have mistakes that no model predicts. The first threshold allows for this share of them.
LABEL_NOISE = 0.01
# With fewer rows, an option is protected only if the test is significant.
MIN_PROTECTED_ROWS = 10
# In place of a probability, for a row that no threshold accepts.
NEVER = -1.0
# In place of an option's index, for a row that no option fits. Any answer to it is wrong.
NO_OPTION = -2


class Goals(Struct, frozen=True):
    """What to certify of one question. Options are given by index."""

    max_error: float | None = None
    min_recall: dict[int, float] = {}
    min_precision: dict[int, float] = {}

    def __len__(self) -> int:
        return (self.max_error is not None) + len(self.min_recall) + len(self.min_precision)

    @property
    def level(self) -> float:
        """The significance level of each test."""
        return (1 - CONFIDENCE) / len(self)

    def min_rows(self, rate: float) -> int:
        """The rows that a bound of `rate` on mistakes needs, even if there is no mistake."""
        return math.ceil(math.log(self.level) / math.log1p(-rate))


class Evidence(Struct):
    """Held-out rows. A cascade has two stages, and the first that reaches a threshold answers."""

    # Each stage's probabilities, with a column for each option.
    stages: list[Floats]
    labels: Labels
    in_scope: Flags


class Shortfall(Struct, frozen=True):
    """The test that failed, at its most promising threshold."""

    figure: Literal["error", "recall", "precision"]
    option: int | None
    rows: int
    wrong: int
    # How many times the rows would pass at this rate; None if the rate is too high for any number.
    growth: float | None
    # As in `Threshold`.
    protected: list[int] = []


def certify(evidence: Evidence, goals: Goals) -> Threshold | Shortfall:
    rule, level = _Rule(evidence), goals.level
    for option, minimum in goals.min_recall.items():
        rule.keep_recall(option, 1 - minimum, level)
    # Protecting an option changes which answers are accepted, so the tests start again after it.
    while True:
        for option, minimum in goals.min_precision.items():
            found = rule.lowest_threshold(1 - minimum, level, option)
            if isinstance(found, Shortfall):
                return found
            rule.floors[option] = max(rule.floors[option], found)
        found = MIN_PROBABILITY
        if goals.max_error is not None:
            found = rule.lowest_threshold(goals.max_error, level)
        if isinstance(found, Shortfall):
            return found
        if not rule.protect(found):
            return rule.certificate(found, goals)


class _Rule:
    """`Threshold.accepts` for all rows at once, while its numbers are being chosen."""

    def __init__(self, evidence: Evidence) -> None:
        self._stages, self._labels = evidence.stages, evidence.labels
        # These have a column for each stage.
        self._answers = np.column_stack([stage.argmax(axis=1) for stage in evidence.stages])
        self._top = np.column_stack([stage.max(axis=1) for stage in evidence.stages])
        self._top[~evidence.in_scope] = NEVER
        self._wrong = self._answers != self._labels[:, None]
        self.floors = np.full(evidence.stages[0].shape[1], MIN_PROBABILITY)
        self._ceilings: dict[int, float] = {}
        self._protected: list[int] = []

    def accepted(self, threshold: float) -> Flags:
        """For each row and stage: whether that stage's answer is the accepted one."""
        reached = self._top >= np.maximum(self.floors, threshold)[self._answers]
        for option, ceiling in self._ceilings.items():
            reached &= (self._answers == option) | (self._probabilities(option) < ceiling)
        first: Flags = reached & (reached.cumsum(axis=1) == 1)
        return first

    def keep_recall(self, option: int, rate: float, level: float) -> None:
        """Sets a ceiling that holds whatever the thresholds are, since those only accept less."""
        own = self._labels == option
        could_miss = self._wrong[own] & (self._top[own] >= MIN_PROBABILITY)
        scores = np.sort(np.where(could_miss, self._probabilities(option)[own], 1).min(axis=1))
        allowed = max(0, _most_mistakes(len(scores), rate, level))
        if len(scores) and scores[allowed] < 1:
            self._ceilings[option] = float(expit(logit(scores[allowed]) - MARGIN))

    def lowest_threshold(
        self, rate: float, level: float, option: int | None = None
    ) -> float | Shortfall:
        """At which at most `rate` of the accepted answers, or of those of `option`, are wrong."""
        counted = True if option is None else self._answers == option
        noise, tallies = min(LABEL_NOISE, rate / 5), []
        for threshold in THRESHOLDS:
            taken = self.accepted(threshold) & counted
            predicted = (1 + noise - self._top[taken]).sum()
            tallies.append((taken.sum(), self._wrong[taken].sum(), predicted))
        rows, wrong, predicted = np.array(tallies).T
        # Testing starts at the threshold that the probabilities say is likeliest to pass.
        chances = [_p_value(*it, rate) for it in zip(rows, predicted, strict=True)]
        could_pass = rows >= min(rows.max(), math.log(level) / math.log1p(-rate))
        start = step = int(np.argmin(np.where(could_pass, chances, 2)))
        while step < len(THRESHOLDS) and _p_value(rows[step], wrong[step], rate) <= level:
            step += 1
        if step == start:
            return self._shortfall(option, int(rows[start]), int(wrong[start]), rate, level)
        return MIN_PROBABILITY if step == len(THRESHOLDS) else _above(THRESHOLDS[step - 1])

    def protect(self, threshold: float) -> bool:
        """If most of an option's rows are accepted as others, raises the others' thresholds."""
        missed = self.accepted(threshold) & self._wrong & (self._labels >= 0)[:, None]
        rows = np.bincount(self._labels[self._labels >= 0])
        lost = np.bincount(self._labels[missed.any(axis=1)], minlength=len(rows))
        level = 1 - CONFIDENCE
        for option in np.flatnonzero(lost > rows / 2).tolist():
            allowed = _most_mistakes(rows[option], 0.5, level)
            if rows[option] < MIN_PROTECTED_ROWS and rows[option] - lost[option] > allowed:
                continue
            own = missed & (self._labels == option)[:, None]
            self._release(self._answers[own], self._top[own], lost[option] - allowed)
            self._protected += [option] * (option not in self._protected)
            return True
        return False

    def certificate(self, threshold: float, goals: Goals) -> Threshold | Shortfall:
        """Tests the options' figures once more, since the thresholds were chosen one by one."""
        taken, bounds = self.accepted(threshold), []
        wrong = (taken & self._wrong).any(axis=1)
        for option, minimum in goals.min_recall.items():
            own = self._labels == option
            bounds.append(OptionBound("recall", option, minimum, *_tally(own, wrong)))
        for option, minimum in goals.min_precision.items():
            own = (taken & (self._answers == option)).any(axis=1)
            bounds.append(OptionBound("precision", option, minimum, *_tally(own, wrong)))
        for it in bounds:
            if _p_value(it.rows, it.wrong, 1 - it.minimum) > goals.level:
                found = self._shortfall(it.option, it.rows, it.wrong, 1 - it.minimum, goals.level)
                return structs.replace(found, figure=it.figure)
        if not taken.any():
            return Shortfall("error", None, 0, 0, None, self._protected)
        raised = [(it, floor) for it, floor in enumerate(self.floors.tolist()) if floor > threshold]
        return Threshold(
            threshold,
            goals.max_error or 1.0,
            CONFIDENCE,
            len(taken),
            int(taken.sum()),
            int(wrong.sum()),
            raised=raised,
            ceilings=[*self._ceilings.items()],
            bounds=bounds,
            protected=self._protected,
        )

    def _release(self, answers: Labels, top: Floats, count: int) -> None:
        """Refuses `count` of these answers. Options that took only a few keep their thresholds."""
        taken = np.bincount(answers)
        order = np.argsort(-taken, kind="stable")
        enough = np.argmax(taken[order].cumsum() >= max(count, 2 / 3 * len(answers)))
        chosen = np.flatnonzero(np.isin(answers, order[: enough + 1]))
        for row in chosen[np.argsort(top[chosen])[:count]]:
            self.floors[answers[row]] = _above(top[row])

    def _probabilities(self, option: int) -> Floats:
        return np.column_stack([stage[:, option] for stage in self._stages])

    def _shortfall(
        self, option: int | None, rows: int, wrong: int, rate: float, level: float
    ) -> Shortfall:
        growth = 1.0 if wrong < rate * rows else None
        while growth and _p_value(rows * growth, wrong * growth, rate) > level:
            growth *= 1.02
        figure: Literal["error", "precision"] = "error" if option is None else "precision"
        return Shortfall(figure, option, rows, wrong, growth, self._protected)


def _tally(rows: Flags, wrong: Flags) -> tuple[int, int]:
    return int(rows.sum()), int((rows & wrong).sum())


def _above(probability: float) -> float:
    """Over 1 for a probability of 1."""
    return max(float(expit(logit(min(probability, 1)) + MARGIN)), float(probability) + 1e-12)


def _p_value(rows: float, wrong: float, rate: float) -> float:
    """The chance of so few mistakes, were the true rate `rate`: the binomial's lower tail."""
    return float(betainc(rows - wrong, wrong + 1, 1 - rate)) if wrong < rows else 1.0


def _most_mistakes(rows: int, rate: float, level: float) -> int:
    """With which so many rows pass the test; -1 if they cannot."""
    return int((bdtr(np.arange(rows), rows, rate) <= level).sum()) - 1


# A reranker's score moves in its last digits with the documents that are scored beside it.
SCORE_MARGIN = 1e-4


def min_relevant(min_recall: float) -> int:
    """With fewer scores, even the lowest is too high a cut-off."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(min_recall))


def certify_recall(scores: Sequence[float], min_recall: float) -> CutOff:
    """From at least `min_relevant` independent scores of relevant documents.

    The cut-off with k scores below it loses too many only if at most k scores fell among the
    lowest `1 - min_recall` of their distribution, and that count is binomial.
    """
    missed = max(0, _most_mistakes(len(scores), 1 - min_recall, 1 - CONFIDENCE))
    cut_off = sorted(scores)[missed] * (1 - SCORE_MARGIN)
    kept = sum(score >= cut_off for score in scores)
    return CutOff(cut_off, min_recall, CONFIDENCE, len(scores), kept)
