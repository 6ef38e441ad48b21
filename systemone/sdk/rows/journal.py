"""The append-only record of a run's finished rows, from which an interrupted run resumes."""

import datetime
import fcntl
import logging
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import aclosing, suppress
from itertools import chain, islice
from pathlib import Path
from types import TracebackType

import msgspec
from msgspec import Struct

from systemone.config.atomic import write_errors
from systemone.inputs.tables.cells import Row
from systemone.protocol.errors import SetupError
from systemone.sdk.rows.job import BatchJob
from systemone.sdk.rows.runner import BatchRunner, ModelIdentity, RowResult
from systemone.version import VERSION as RELEASE

log = logging.getLogger(__name__)

VERSION = 1
SUFFIX = ".resume"
READ_DIFFERENTLY = "%s: an earlier release read it differently, so only %s answers are kept"

# A row's record, or the index of a group's first row and its number of rows.
_lines = msgspec.json.Decoder(RowResult | tuple[int, int])


class Header(Struct):
    version: int
    # Hashes of the input file, and of the questions and columns.
    table: str = ""
    job: str = ""
    # Random, and part of every idempotency key. Journals of the first release have none.
    run: str = ""
    # The version of systemone that began it. Those of 0.1.0 have none.
    release: str = ""
    # The day on which it began, which fields count relative dates from. Nor have they this.
    today: datetime.date | None = None


def path_beside(out: Path) -> Path:
    return out.with_name(out.name + SUFFIX)


def temporary_path(name: str) -> Path:
    """For a run that writes no file. Other users can neither read the journal nor plant one."""
    folder = Path(tempfile.gettempdir(), f"systemone-{os.getuid()}")
    with write_errors(folder):
        folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise SetupError(f"{folder}: belongs to another user; set TMPDIR to a folder of your own")
    return folder / (name + SUFFIX)


class Journal:
    """A header, then a line for each row, in order, and one for each group before it is sent.

    A row whose files have changed gets a second line, which replaces its first.

    Use it in a `with` block. The file is deleted when the block succeeds, so the block must also
    write the run's output.
    """

    def __init__(self, path: Path, job: BatchJob, digest: str | None = None) -> None:
        """`digest` identifies the work, where that is more than the job."""
        self.path = path
        self.rows = 0
        self.has_answers = False
        # The ids that have an `accept`, or a `reason`, in some row.
        self.with_accept: set[str] = set()
        self.with_reason: set[str] = set()
        self.groups: dict[int, int] = {}
        self._job = job
        self._header = Header(
            VERSION, job.sha256, digest or job.digest, secrets.token_hex(8), RELEASE, job.today
        )
        # Scores and certificates need answers of one computation. The rows of a batch do not.
        self._may_mix = digest is None
        # What answered the saved rows, and what has been checked against that since.
        self._saved_identities: dict[str, ModelIdentity] = {}
        self._checked: set[ModelIdentity] = set()
        # By the row's index.
        self._failed: set[int] = set()
        self._replaced: dict[int, RowResult] = {}
        self._last_written = 0.0

    @property
    def failed(self) -> int:
        return len(self._failed)

    def __enter__(self) -> "Journal":
        with write_errors(self.path):
            self._file = self.path.open("ab")
            try:
                self._lock()
                self._recover()
            except BaseException:
                self._close()
                raise
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # After Ctrl-C even the header matters: the first row may have been paid for.
        if error is None or (isinstance(error, Exception) and not self.has_answers):
            self.path.unlink(missing_ok=True)
        elif self.rows:
            log.info("%s rows are saved in %s; the same command resumes", self.rows, self.path)
        self._close()

    async def complete(self, runner: BatchRunner, rows: Iterable[Row], total: int) -> None:
        """Answers and records the rows that are left. `rows` starts at the run's first row."""
        if self.rows:
            log.info("Resuming after %s of %s rows", f"{self.rows:,}", f"{total:,}")
        runner.run_id = self._header.run
        if not self._job.reads_files:
            replaced, results = [], runner.results(rows, total, self.rows, self)
        else:
            rows = iter(rows)
            saved = enumerate(zip(self._records(), rows, strict=False))
            changed = {i: row for i, (record, row) in saved if self._has_changed(record, row)}
            if changed:
                log.info("%s rows are answered again, as their files have changed", len(changed))
            replaced, total = [*reversed(changed)], total + len(changed)
            results = runner.results(chain(changed.values(), rows), total - self.rows)
        if self.rows < total:
            async with aclosing(results):
                async for result in results:
                    record = runner.record(result)
                    record.replaces = replaced.pop() if replaced else None
                    self.check_model(record.identity)
                    self._write(record)
                    self._count(record)

    def add_group(self, start: int, count: int) -> None:
        self._write((start, count))

    def check_model(self, identity: ModelIdentity | None) -> None:
        if identity is None or identity in self._checked:
            return
        for first in self._saved_identities.values():
            # The first release had no fingerprint for fields.
            if not first.conflicts_with(identity) or first == ModelIdentity(identity.model, None):
                continue
            if not self._may_mix:
                raise self._resume_error(f"was answered by {first}, and this is {identity}")
            log.warning(
                "An earlier release answered the first %s rows with %s. They are kept, and the "
                "rest are computed differently, by %s; delete %s to answer all alike",
                *(f"{self.rows:,}", first, identity, self.path),
            )
        self._checked.add(identity)

    def join(self, rows: Iterable[Row]) -> Iterator[tuple[Row, RowResult]]:
        """Pairs each row with its record, and checks that the record was made for that row."""
        records = self._records()
        for row in rows:
            record = next(records, None)
            if record is None or not self._is_for(record, row):
                place = self._job.short_place(row)
                raise self._resume_error(f"has no answer for {place} as it is now")
            yield row, record
        if next(records, None) is not None:
            raise self._resume_error(f"has more rows than {self._job.name}")

    def _records(self) -> Iterator[RowResult]:
        with self.path.open("rb") as file:
            entries = map(_lines.decode, islice(file, 1, None))
            firsts = (it for it in entries if isinstance(it, RowResult) and it.replaces is None)
            yield from (self._replaced.get(index, it) for index, it in enumerate(firsts))

    def _has_changed(self, record: RowResult, row: Row) -> bool:
        if record.files is None:
            return any(it.stat().st_mtime > self._last_written for it in self._job.files(row))
        return record.files != self._job.files_digest(row)

    def _is_for(self, record: RowResult, row: Row | None) -> bool:
        # An earlier release read some of Parquet's values differently, but the same rows.
        is_aligned = self._may_mix and self._job.tables[0].format == "parquet"
        return row is not None and (is_aligned or record.row in (None, row.digest()))

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            message = f"{self.path}: another run is writing this; wait, or choose another output"
            raise SetupError(message) from error

    def _recover(self) -> None:
        self._last_written = self.path.stat().st_mtime
        with self.path.open("rb") as file:
            line = file.readline()
            found = self._read_header(line) if line.endswith(b"\n") else None
            valid_bytes, rows = len(line), self._job.rows()
            self._may_mix &= found is not None and found.release != RELEASE
            is_same_work = found and (found.table, found.job) == (
                self._job.sha256,
                self._header.job,
            )
            compares_rows = self._may_mix and is_same_work
            # A power cut can tear a line. The rows from there on are asked again.
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                while (line := file.readline()).endswith(b"\n"):
                    if isinstance(entry := _lines.decode(line), RowResult):
                        is_next = compares_rows and entry.replaces is None
                        if is_next and not self._is_for(entry, next(rows, None)):
                            log.warning(READ_DIFFERENTLY, self._job.name, self.rows)
                            self.groups = {}
                            break
                        self._count(entry)
                        if identity := entry.identity:
                            self._saved_identities.setdefault(identity.part, identity)
                    else:
                        unfinished = (it for it in self.groups.items() if sum(it) > self.rows)
                        self.groups = dict([*unfinished, entry])
                    valid_bytes += len(line)
        if found and found.run:
            self._header.run = found.run
        if found and self.has_answers:
            self._check_header(found)
            self._file.truncate(valid_bytes)
            self._job.today = found.today or datetime.date.fromtimestamp(self._last_written)
        else:  # it holds no answer that could be lost
            self.rows, self._failed, self._replaced, self.groups = 0, set(), {}, {}
            self._file.truncate(0)
            self._write(self._header)

    def _read_header(self, line: bytes) -> Header:
        try:
            found = msgspec.json.decode(line, type=Header)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise SetupError(f"{self.path}: is not a resume journal; move it away") from error
        if found.version != VERSION:
            raise self._resume_error("was begun by a newer version of systemone")
        return found

    def _check_header(self, found: Header) -> None:
        if found.table != self._header.table:
            raise self._resume_error(f"read another file than {self._job.name} is now")
        if found.job != self._header.job:
            raise self._resume_error(f"had other {self._job.template.key} or columns")

    def _count(self, record: RowResult) -> None:
        if (index := record.replaces) is None:
            index, self.rows = self.rows, self.rows + 1
        else:
            self._replaced[index] = record
        (self._failed.discard if record.error is None else self._failed.add)(index)
        self.has_answers |= record.error is None
        self.with_accept.update(record.accept)
        self.with_reason.update(record.reason)

    def _write(self, line: Header | RowResult | tuple[int, int]) -> None:
        with write_errors(self.path):
            self._file.write(msgspec.json.encode(line) + b"\n")
            self._file.flush()

    def _close(self) -> None:
        with suppress(OSError):  # closing retries a write that has already been reported
            self._file.close()

    def _resume_error(self, reason: str) -> SetupError:
        return SetupError(
            f"cannot resume: the unfinished run {reason}; "
            f"run it as it was, or delete {self.path} to start again"
        )
