"""The outcome of a comparison, as `compare --json` stores it."""

from collections.abc import Mapping
from itertools import combinations

import msgspec
import numpy as np
from msgspec import Struct

from systemone.engines.machine import Machine, describe_machine
from systemone.fit.compare.measuring import Measurement
from systemone.fit.compare.pairs import Pair
from systemone.fit.compare.scoring import CandidateScores, ComparedLabels, Quality, QuestionQuality
from systemone.fit.evals.dataset import LabelledDataset
from systemone.protocol.errors import SetupError

VERSION = 1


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


class Comparison(Struct, kw_only=True):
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
) -> Comparison:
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
    return Comparison(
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
