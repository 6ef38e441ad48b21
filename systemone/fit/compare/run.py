"""Measures the candidates one after another, and keeps each result until all have one."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from systemone.config.atomic import is_stream, write_errors, write_file
from systemone.config.versioned import fingerprint, read_versioned
from systemone.fit.compare.candidates import Candidate, MemoryMeter, run_isolated
from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.predictions import decode_answer, predict
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.sdk.rows.journal import Journal, path_beside, temporary_path
from systemone.sdk.rows.runner import BatchRunner, ModelIdentity

log = logging.getLogger(__name__)

VERSION = 1
# The files of this and of earlier runs: a `fingerprint` and an extension.
SAVED_FILES = "[0-9a-f]" * 12 + ".*"
PROBED_ROWS, SAME_WITHIN = 5, 0.005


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
    probabilities = {
        name: {it.index: it.answer for it in examples} for name, examples in run.examples.items()
    }
    return Measurement(
        identity=run.identity,
        probabilities=probabilities,
        failures={index: it.error for index, it in run.failures.items()},
        latency_ms=run.latency_ms,
        memory_bytes=meter.resident_bytes if meter else None,
        gpu_memory_bytes=meter.gpu_bytes if meter else None,
        training_rows=sorted({it.index for own in run.training_rows.values() for it in own}),
    )


async def _is_unchanged(server: Candidate, dataset: LabelledDataset, saved: Measurement) -> bool:
    """Asks a few rows again. A server without a fingerprint must also answer them as before."""
    answered = ((i, row) for i, row in enumerate(dataset.rows()) if i in saved.latency_ms)
    runner = BatchRunner(server.connect(dataset.job), dataset.job)
    try:
        for index, row in islice(answered, PROBED_ROWS):
            record = await runner.ask_again(row)
            if record.identity == saved.identity and saved.identity.fingerprint:
                return True
            if record.identity is None or record.identity.conflicts_with(saved.identity):
                return False
            for name, rows in saved.probabilities.items():
                if index in rows:
                    now = decode_answer(dataset.spec(row, name), record, name)
                    if not np.allclose(now, rows[index], atol=SAME_WITHIN):
                        return False
    finally:
        await runner.backend.close()
    return True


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
        if dataset.job.reads_files:
            self._digest = fingerprint(
                self._digest, [*map(dataset.job.files_digest, dataset.rows())]
            )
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
        is_server = candidate.kind == "server"
        saved = _read(out) if is_server and out.exists() else None
        if saved and not asyncio.run(_is_unchanged(candidate, self.dataset, saved)):
            log.info("Its model has changed since an earlier run, so it is asked again")
            out.unlink()
        if out.exists():
            log.info("Its results are saved from an earlier run, in %s", out)
        elif is_server:
            measure(candidate, self.dataset, self._concurrency, out)
        else:
            run_isolated(
                partial(_read_and_measure, self._read_dataset, candidate, self._concurrency, out)
            )
        check_unseen(measurement := _read(out))
        return measurement


def _read(path: Path) -> Measurement:
    return read_versioned(path, Measurement, VERSION, "a result", "systemone compare")


def _read_and_measure(
    read_dataset: Callable[[], LabelledDataset], candidate: Candidate, concurrency: int, out: Path
) -> None:
    measure(candidate, read_dataset(), concurrency, out)
