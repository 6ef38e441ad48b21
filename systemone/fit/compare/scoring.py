"""Scores one candidate's answers, as they are and after a cross-validated calibration."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from systemone.fit.evals import metrics
from systemone.heads.calibration.fitting import MIN_ROWS, fit
from systemone.heads.calibration.maps import Floats, Labels, logits_of
from systemone.heads.calibration.stored import Method
from systemone.protocol.schema import MAX_OPTIONS


class Quality(Struct):
    accuracy: float
    accuracy_interval: metrics.Interval
    # Of the rows that were answered. None where there are none.
    log_loss: float | None
    ece: float | None


class QuestionQuality(Struct):
    raw: Quality
    calibrated: Quality
    method: Method


class ComparedLabels:
    """The rows that are compared, in the same order for every candidate."""

    def __init__(self, by_row: Mapping[int, Mapping[str, int]], ids: list[str]) -> None:
        self.rows = [*by_row]
        table = np.array([[own.get(name, -1) for name in ids] for own in by_row.values()], np.intp)
        # By question: each row's option index, or -1.
        self.columns: dict[str, Labels] = {
            name: column for name, column in zip(ids, table.T, strict=True) if column.max() >= 0
        }
        self.labels_per_row = (table >= 0).sum(axis=1)

    def commonest_label_accuracy(self) -> float:
        right = sum(it == np.bincount(it[it >= 0]).argmax() for it in self.columns.values())
        return float((right / self.labels_per_row).mean())


class CandidateScores:
    def __init__(
        self, probabilities: Mapping[str, Mapping[int, list[float]]], labels: ComparedLabels
    ) -> None:
        self.questions: dict[str, QuestionQuality] = {}
        right = np.zeros((2, len(labels.rows)))
        for name, column in labels.columns.items():
            right += self._add_question(name, probabilities.get(name, {}), labels.rows, column)
        # Each row's share of right answers. A row's answers are not independent of each other,
        # so the row is the unit of every interval.
        raw_by_row, self.calibrated_by_row = right / labels.labels_per_row
        each = self.questions.values()
        self.raw = _overall(raw_by_row, [it.raw for it in each])
        self.calibrated = _overall(self.calibrated_by_row, [it.calibrated for it in each])

    def _add_question(
        self, name: str, answers: Mapping[int, list[float]], rows: list[int], column: Labels
    ) -> Floats:
        """Which rows are right, raw and calibrated. A row that has no answer is wrong."""
        answered = np.flatnonzero([row in answers for row in rows])
        raw = calibrated = np.array([answers[rows[index]] for index in answered])
        truth = column[answered]
        method: Method = "raw"
        if len(answered) >= MIN_ROWS:
            fitted = fit(logits_of(raw), truth, matrix=raw.shape[1] <= MAX_OPTIONS)
            if (method := fitted.map.method) != "raw":
                calibrated = np.exp(fitted.held_out)
        right, scores = np.zeros((2, len(rows))), []
        for is_right, probabilities in zip(right, (raw, calibrated), strict=True):
            found: metrics.Metrics = {}
            if len(answered):
                outcomes = metrics.question_outcomes(probabilities, truth, is_scale=False)
                is_right[answered] = outcomes["answer"] == outcomes["label"]
                found = metrics.compute_metrics(outcomes)
            accuracy = metrics.share_with_interval(is_right[column >= 0])
            scores.append(Quality(*accuracy, found.get("log_loss"), found.get("ece")))
        self.questions[name] = QuestionQuality(scores[0], scores[1], method)
        return right


def _overall(by_row: Floats, questions: list[Quality]) -> Quality:
    def mean(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return float(np.mean(known)) if known else None

    log_loss, ece = mean([it.log_loss for it in questions]), mean([it.ece for it in questions])
    return Quality(*metrics.share_with_interval(by_row), log_loss, ece)
