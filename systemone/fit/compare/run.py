"""Measures the candidates one after another, and keeps each result until all have one."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from systemone.config.atomic import is_stream, write_errors
from systemone.config.versioned import fingerprint, read_versioned
from systemone.fit.compare import isolation
from systemone.fit.compare.candidates import Candidate
from systemone.fit.compare.measuring import VERSION, Measurement, check_unseen, measure
from systemone.fit.evals.dataset import LabelledDataset
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.sdk.rows.journal import path_beside, temporary_path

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
            isolation.run_isolated(work)
        measurement = read_versioned(out, Measurement, VERSION, "a result", "systemone compare")
        check_unseen(measurement)
        return measurement


def _read_and_measure(
    read_dataset: Callable[[], LabelledDataset], candidate: Candidate, concurrency: int, out: Path
) -> None:
    measure(candidate, read_dataset(), concurrency, out)
