"""The outcome of a comparison, as `compare --json` stores it."""

from collections.abc import Mapping
from itertools import combinations

import msgspec
import numpy as np
from msgspec import Struct

from systemone.engines.machine import Machine, describe_machine
from systemone.fit.compare.run import Measurement
from systemone.fit.evals import metrics
from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.metrics import Z_INTERVAL, Interval
from systemone.fit.maps import MIN_ROWS, fit
from systemone.heads.maps import Floats, Labels, Method, centre, logits_of
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import MAX_OPTIONS

VERSION = 1
# The standard normal quantile for a test with a power of 80%.
Z_POWER = 0.84


class Pair(Struct):
    """`higher` is ranked above `lower`, by `difference`."""

    higher: str
    lower: str
    difference: float
    interval: Interval
    # Whether the interval leaves out zero.
    distinct: bool
    # If it does not: about how many rows would show a difference of this size.
    rows_needed: int | None

    @classmethod
    def of(cls, higher: str, lower: str, differences: Floats, smallest: float = 1.0) -> "Pair":
        """`differences` has one for each row. `smallest` is what one answer changes in a row."""
        low, high = metrics.paired_interval(differences, smallest)
        difference = round(float(differences.mean()), 12) or 0.0  # a tie has no sign
        distinct, needed = low > 0, None
        if difference > 0 and not distinct:
            margin = (high - low) / 2 * (1 + Z_POWER / Z_INTERVAL)
            exact = len(differences) * (margin / difference) ** 2
            needed = int(float(f"{exact:.2g}"))
        return cls(higher, lower, difference, (low, high), distinct, needed)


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
        raw = calibrated = metrics.padded([answers[rows[index]] for index in answered])
        truth = column[answered]
        method: Method = "raw"
        if len(answered) >= MIN_ROWS:
            # Another server's 0 may be rounded, so it rules nothing out.
            fitted = fit(centre(logits_of(raw)), truth, matrix=raw.shape[1] <= MAX_OPTIONS)
            if (method := fitted.map.method) != "raw":
                has_option = metrics.padded([[1] * len(answers[rows[i]]) for i in answered])
                calibrated = np.exp(fitted.held_out) * has_option
                calibrated /= calibrated.sum(axis=1, keepdims=True)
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


class RowLatency(Struct):
    p50: float
    p95: float


class Ranked(Struct, kw_only=True):
    name: str
    # As its replies name it.
    model: str
    fingerprint: str | None
    raw: Quality
    calibrated: Quality
    questions: dict[str, QuestionQuality]
    latency_ms: RowLatency
    # None for a server.
    memory_bytes: int | None
    gpu_memory_bytes: int | None
    # The rows that it failed and another candidate answered. They count as wrong.
    failed_rows: dict[str, str]


class ModelComparison(Struct, kw_only=True):
    version: int = VERSION
    file: str
    rows: int
    concurrency: int
    machine: Machine
    # What always giving each question's commonest label would score.
    commonest_label_accuracy: float
    # By calibrated accuracy, and where that is equal by log loss.
    ranking: list[Ranked]
    pairs: list[Pair]
    # The error of each candidate that is not ranked.
    failed_candidates: dict[str, str]
    # The rows that are left out for all: no candidate answered them, or a classifier knew them.
    failed_rows: dict[str, str]
    training_rows: list[str]

    def pair(self, one: Ranked, other: Ranked) -> Pair:
        return next(it for it in self.pairs if {it.higher, it.lower} == {one.name, other.name})

    @property
    def has_failures(self) -> bool:
        failed_some = any(it.failed_rows for it in self.ranking)
        return bool(self.failed_candidates or self.failed_rows or failed_some)

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def rank(
    dataset: LabelledDataset,
    measurements: Mapping[str, Measurement],
    errors: dict[str, str],
    concurrency: int,
) -> ModelComparison:
    if not measurements:
        reasons = [f"{name}: {error}" for name, error in errors.items()]
        raise SetupError("\n".join(["no candidate could be scored", *reasons]))
    each = [*measurements.values()]
    failed = {
        row: error
        for row, error in each[0].failures.items()
        if all(row in it.failures for it in each)
    }
    known = {row for it in each for row in it.training_rows}
    left_out = known | failed.keys()
    by_row = {i: dataset.labels(row) for i, row in enumerate(dataset.rows()) if i not in left_out}
    if not by_row:
        raise SetupError("every row is a training row of a classifier; compare on other rows")
    labels = ComparedLabels(by_row, dataset.job.template.ids)
    scores = {name: CandidateScores(it.probabilities, labels) for name, it in measurements.items()}
    places = [*map(dataset.job.short_place, dataset.rows())]
    ranking = []
    for name, it in measurements.items():
        own = {places[row]: error for row, error in it.failures.items() if row in by_row}
        ranking.append(_ranked(name, it, scores[name], own))
    ranking.sort(key=lambda it: (-round(it.calibrated.accuracy, 12), it.calibrated.log_loss or 0))
    right = {it.name: scores[it.name].calibrated_by_row for it in ranking}
    one_answer = 1 / labels.labels_per_row.mean()
    return ModelComparison(
        file=", ".join(table.path.name for table in dataset.job.tables),
        rows=len(by_row),
        concurrency=concurrency,
        machine=describe_machine(),
        commonest_label_accuracy=labels.commonest_label_accuracy(),
        ranking=ranking,
        pairs=[Pair.of(a, b, right[a] - right[b], one_answer) for a, b in combinations(right, 2)],
        failed_candidates=errors,
        failed_rows={places[row]: error for row, error in failed.items()},
        training_rows=[places[row] for row in sorted(known)],
    )


def _ranked(
    name: str, found: Measurement, scores: CandidateScores, failed: dict[str, str]
) -> Ranked:
    return Ranked(
        name=name,
        model=found.identity.model,
        fingerprint=found.identity.fingerprint,
        raw=scores.raw,
        calibrated=scores.calibrated,
        questions=scores.questions,
        latency_ms=RowLatency(*np.quantile([*found.latency_ms.values()], [0.5, 0.95]).tolist()),
        memory_bytes=found.memory_bytes,
        gpu_memory_bytes=found.gpu_memory_bytes,
        failed_rows=failed,
    )
