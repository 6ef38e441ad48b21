"""Measures the candidates one after another, and keeps each result until all have one."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from systemone.config.atomic import is_stream, write_errors, write_file
from systemone.config.versioned import fingerprint, read_versioned
from systemone.fit.compare.candidates import Candidate, MemoryMeter, run_isolated
from systemone.fit.compare.overlap import training_rows
from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.predictions import EvalRun, predict
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.sdk.rows.journal import Journal, path_beside, temporary_path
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


log = logging.getLogger(__name__)

# The files of this and of earlier runs: a `fingerprint` and an extension.
SAVED_FILES = "[0-9a-f]" * 12 + ".*"


class ComparisonRun:
    """`read_dataset` must be picklable, because each candidate's process calls it again."""

    def __init__(
        self, read_dataset: Callable[[], LabelledDataset], concurrency: int, report: Path
    ) -> None:
        self.dataset = dataset = read_dataset()
        self.measurements: dict[str, Measurement] = {}
        # Why each of the other candidates has none.
        self.errors: dict[str, str] = {}
        self._read_dataset, self._concurrency = read_dataset, concurrency
        self._digest = fingerprint(dataset.job.sha256, dataset.digest, concurrency)
        self.folder = temporary_path(self._digest) if is_stream(report) else path_beside(report)

    def measure_all(self, candidates: Sequence[Candidate]) -> None:
        with write_errors(self.folder):
            self.folder.mkdir(exist_ok=True)
        try:
            for number, candidate in enumerate(candidates, 1):
                log.info("Candidate %d of %d: %s", number, len(candidates), candidate.name)
                try:
                    self.measurements[candidate.name] = self._measure(candidate)
                except (SetupError, SystemOneError) as error:
                    log.warning("%s is left out: %s", candidate.name, error)
                    self.errors[candidate.name] = str(error)
        finally:
            with suppress(OSError):
                self.folder.rmdir()  # only if nothing was saved

    def finish(self) -> None:
        """Call it once the outputs are written. The results stay if a candidate has none."""
        if self.errors:
            log.info("The results are saved in %s; the same command retries the rest", self.folder)
            return
        with suppress(OSError):
            for file in self.folder.glob(SAVED_FILES):
                file.unlink()
            self.folder.rmdir()

    def _measure(self, candidate: Candidate) -> Measurement:
        out = self.folder / f"{fingerprint(self._digest, candidate.digest())}.json"
        if out.exists():
            log.info("Its results are saved from an earlier run, in %s", out)
        elif candidate.kind == "server":
            measure(candidate, self.dataset, self._concurrency, out)
        else:
            work = partial(_read_and_measure, self._read_dataset, candidate, self._concurrency, out)
            run_isolated(work)
        measurement = read_versioned(out, Measurement, VERSION, "a result", "systemone compare")
        check_unseen(measurement)
        return measurement


def _read_and_measure(
    read_dataset: Callable[[], LabelledDataset], candidate: Candidate, concurrency: int, out: Path
) -> None:
    measure(candidate, read_dataset(), concurrency, out)
