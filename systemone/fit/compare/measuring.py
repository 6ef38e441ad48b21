"""Asks one candidate about every labelled row, and records its answers, latency and memory."""

import asyncio
from contextlib import nullcontext
from pathlib import Path

import msgspec
from msgspec import Struct

from systemone.config.atomic import write_file
from systemone.fit.compare.candidates import Candidate
from systemone.fit.compare.memory import MemoryMeter
from systemone.fit.compare.overlap import training_rows
from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.predictions import EvalRun, predict
from systemone.protocol.errors import SetupError
from systemone.sdk.rows.journal import Journal
from systemone.sdk.rows.runner import BatchRunner, ModelIdentity

VERSION = 1


class Measurement(Struct, kw_only=True):
    """Stored until the whole comparison has finished. A row is its index in `dataset.rows()`."""

    version: int = VERSION
    identity: ModelIdentity
    # By question id and row.
    probabilities: dict[str, dict[int, list[float]]]
    # The error message of each failed row.
    failures: dict[int, str] = {}
    # Of each answered row.
    latency_ms: dict[int, float] = {}
    memory_bytes: int | None = None
    gpu_memory_bytes: int | None = None
    # The rows that a classifier was trained on.
    training_rows: list[int] = []


class _SingleRows(BatchRunner):
    def can_group(self) -> bool:
        """A row that is sent with others would have the latency of them all."""
        return False


def measure(candidate: Candidate, dataset: LabelledDataset, concurrency: int, out: Path) -> None:
    """Writes a `Measurement` to `out`. Until then, the answers are in a journal beside it."""
    with Journal(out.with_suffix(".resume"), dataset.job, dataset.digest) as journal:
        measurement = asyncio.run(_ask(candidate, dataset, journal, concurrency))
        if candidate.kind == "classifier":
            config, answered = candidate.options["config"], set(measurement.latency_ms)
            found = training_rows(candidate.given, config, dataset, answered)
            measurement.training_rows = asyncio.run(found)
        write_file(out, msgspec.json.encode(measurement))


def check_unseen(measurement: Measurement) -> None:
    """A few training rows are left out of the comparison. This refuses a candidate with more."""
    seen, answered = len(measurement.training_rows), len(measurement.latency_ms)
    if seen > answered / 2:
        raise SetupError(
            f"was trained on {seen:,} of these {answered:,} rows, so its scores would be too "
            "good; compare on rows that it has not seen"
        )


async def _ask(
    candidate: Candidate, dataset: LabelledDataset, journal: Journal, concurrency: int
) -> Measurement:
    meter = None if candidate.kind == "server" else MemoryMeter()
    backend = candidate.connect(dataset.job)
    try:
        await backend.open()
        async with meter.sampling() if meter else nullcontext():
            run = await predict(dataset, journal, _SingleRows(backend, dataset.job, concurrency))
    finally:
        await backend.close()
    measurement = _by_row(run, dataset, journal)
    if meter:
        measurement.memory_bytes = meter.resident_bytes
        measurement.gpu_memory_bytes = meter.gpu_bytes
    return measurement


def _by_row(run: EvalRun, dataset: LabelledDataset, journal: Journal) -> Measurement:
    found = Measurement(identity=run.identity, probabilities={name: {} for name in run.examples})
    examples = {name: iter(own) for name, own in run.examples.items()}
    for index, (row, record) in enumerate(journal.join(dataset.rows())):
        if record.latency_ms is None:
            found.failures[index] = str(record.error)
            continue
        found.latency_ms[index] = record.latency_ms
        for name in dataset.labels(row):
            found.probabilities[name][index] = next(examples[name]).answer
    return found
