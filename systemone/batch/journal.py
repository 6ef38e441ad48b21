"""The record of a batch's finished rows, from which it resumes after a kill."""

import fcntl
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from systemone.batch.job import BatchJob
from systemone.batch.runner import ModelIdentity, RowResult, accepted
from systemone.protocol.errors import SetupError

VERSION = 1


class Header(Struct):
    version: int
    table: str = ""
    job: str = ""


class Record(Struct, omit_defaults=True):
    answers: dict[str, dict[str, Any]] | None = None
    accept: dict[str, bool] = {}
    error: str | None = None
    identity: ModelIdentity | None = None
    latency_ms: float | None = None

    @classmethod
    def of(cls, result: RowResult) -> "Record":
        if (reply := result.reply) is None:
            return cls(error=result.error)
        answers, milliseconds = msgspec.to_builtins(reply.answers), round(result.seconds * 1000, 3)
        return cls(answers, accepted(reply), None, ModelIdentity.of(reply), milliseconds)


_records = msgspec.json.Decoder(Record)


class Journal:
    """A header, then a line for each row in order. Only a whole line counts."""

    def __init__(self, out: Path, job: BatchJob) -> None:
        self.path = out.with_name(out.name + ".resume")
        self.rows = self.failed = 0
        self.first_answered: Record | None = None
        with job.table.path.open("rb") as table:
            header = Header(VERSION, hashlib.file_digest(table, "sha256").hexdigest(), job.digest)
        self._file = self.path.open("ab")
        try:
            self._lock()
            self._recover(header, job)
        except BaseException:
            self._file.close()
            raise

    def add(self, record: Record) -> None:
        first = self.first_answered and self.first_answered.identity
        if first and record.identity and record.identity != first:
            raise self._resume_error(f"was answered by {first}, and this is {record.identity}")
        self._write(record)
        self._count(record)

    def records(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            file.readline()
            yield from map(_records.decode, file)

    def close(self, *, finished: bool) -> None:
        if finished or not self.rows:
            self.path.unlink(missing_ok=True)
        self._file.close()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            message = f"{self.path}: another batch is writing this; wait, or choose another --out"
            raise SetupError(message) from error

    def _recover(self, header: Header, job: BatchJob) -> None:
        valid_bytes = 0
        with self.path.open("rb") as file:
            if (line := file.readline()).endswith(b"\n"):
                self._check(line, header, job)
                valid_bytes = len(line)
            for line in file:
                try:
                    if not line.endswith(b"\n"):
                        break
                    self._count(_records.decode(line))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    break  # torn by a power cut; the rows from here on are asked again
                valid_bytes += len(line)
        self._file.truncate(valid_bytes)
        if not valid_bytes:
            self._write(header)

    def _check(self, line: bytes, header: Header, job: BatchJob) -> None:
        try:
            found = msgspec.json.decode(line, type=Header)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise SetupError(f"{self.path}: is not a batch's record; move it away") from error
        if found.version != VERSION:
            raise self._resume_error("was begun by a newer version of systemone")
        if found.table != header.table:
            raise self._resume_error(f"read another file than {job.table.path} is now")
        if found.job != header.job:
            raise self._resume_error(f"had other {job.template.key} or columns")

    def _count(self, record: Record) -> None:
        self.rows += 1
        self.failed += record.error is not None
        if self.first_answered is None and record.error is None:
            self.first_answered = record

    def _write(self, line: Header | Record) -> None:
        self._file.write(msgspec.json.encode(line) + b"\n")
        self._file.flush()

    def _resume_error(self, reason: str) -> SetupError:
        return SetupError(
            f"cannot resume: the unfinished run {reason}; "
            f"run it as it was, or delete {self.path} to start again"
        )
