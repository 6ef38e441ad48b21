"""The decisions' database on a thread of its own, so that no request waits for the disk."""

import asyncio
import atexit
import contextlib
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from sqlite3 import Connection
from typing import Any, TypeAlias, TypeVar

from systemone.config.settings import MIB, Settings
from systemone.protocol.errors import SystemOneError
from systemone.protocol.feedback import Feedback, FeedbackRequest
from systemone.service.accounts.database import StorageError, storage_errors
from systemone.service.feedback import retention
from systemone.service.feedback.access import Access
from systemone.service.feedback.audits import AuditStatus, audit_statuses
from systemone.service.feedback.labels import save_labels
from systemone.service.feedback.records import Record, write_records
from systemone.service.feedback.schema import decisions_database

log = logging.getLogger(__name__)

T = TypeVar("T")
Job: TypeAlias = tuple[Callable[[Connection], Any], "Future[Any]"]

WRITE_SECONDS = 0.25
UPKEEP_SECONDS = 60
# Past this much that waits for a slow disk, decisions are dropped. A record counts as 1,000.
MAX_PENDING_BYTES = 64 * MIB
RECORD_BYTES = 1000


class DecisionStore:
    """It makes no file until there is something to record."""

    def __init__(self, settings: Settings, *, is_server: bool = False) -> None:
        self._is_server = is_server
        self.settings = settings.feedback
        self.database = decisions_database(settings.data_dir)
        # By the head's digest. The dict is replaced, never changed.
        self.audits: dict[str, AuditStatus] = {}
        self.written = self.failed = self.dropped = 0
        self._pending: deque[Record] = deque()
        self._pending_bytes = 0
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._connection: Connection | None = None
        self._next_upkeep = self._next_log = 0.0

    def open(self) -> None:
        """Reads the alarms before it returns, so that a restart lifts no suspension."""
        if self._thread is None:
            self._read_audits()
            self._thread = threading.Thread(target=self._run_thread, name="decisions", daemon=True)
            self._thread.start()
            atexit.register(self.close)

    def close(self) -> None:
        """Blocks until everything is written."""
        if (thread := self._thread) is not None:
            self._thread = None
            atexit.unregister(self.close)
            self._jobs.put(None)
            thread.join()

    def add(self, record: Record, size: int = 0) -> None:
        """`size` counts its state, and its questions unless it shares them."""
        if self._pending_bytes > MAX_PENDING_BYTES and self._pending:
            self.dropped += 1
            return
        self._pending_bytes += RECORD_BYTES + size
        self._pending.append(record)

    async def query(self, job: Callable[[Connection], T]) -> T:
        """Runs a job after every decision so far has been written."""
        self.open()
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return await asyncio.wrap_future(future)

    async def label(self, request: FeedbackRequest, access: Access) -> Feedback:
        """When it returns, the labels are on disk and any alarm that they raise is in force."""

        def save(connection: Connection) -> Feedback:
            feedback = save_labels(connection, request, access, time.time())
            self._read_audits()
            return feedback

        return await self.query(save)

    def _run_thread(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=WRITE_SECONDS)
            except queue.Empty:
                self._catch_up()
                self._read_audits()  # another server on this folder may have raised an alarm
                continue
            self._catch_up()
            if job is None:
                break
            self._run(*job)
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _run(self, job: Callable[[Connection], T], future: "Future[T]") -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            with storage_errors(self.database.path):
                future.set_result(job(self._connect()))
        except StorageError as error:
            self.log_failure(error)
            message = f"the server cannot use its recorded decisions ({error.problem}); retry later"
            future.set_exception(SystemOneError("OVERLOADED", message, retry_after=5))
        except Exception as error:
            future.set_exception(error)

    def _catch_up(self) -> None:
        self._pending_bytes = 0
        if records := [self._pending.popleft() for _ in range(len(self._pending))]:
            self._write(records)
        if time.monotonic() > self._next_upkeep and self._connection is not None:
            self._next_upkeep = time.monotonic() + UPKEEP_SECONDS
            with self._errors_logged():
                self._expire(self._connection)

    def _write(self, records: list[Record]) -> None:
        written = 0
        with self._errors_logged():
            with (connection := self._connect()):
                connection.execute("BEGIN IMMEDIATE")
                write_records(connection, records, time.time())
            written = len(records)
            retention.evict(connection, retention.limits(connection, self.settings)[1])
        self.written += written
        self.failed += len(records) - written

    def _expire(self, connection: Connection) -> None:
        days, _ = retention.limits(connection, self.settings)
        before = time.time() - days * retention.DAY
        if deleted := retention.expire(connection, before):
            retention.empty_log(connection)
        if deleted == retention.MAX_DELETED:
            self._next_upkeep = 0

    def _read_audits(self) -> None:
        with self._errors_logged():
            if self._connection is not None or (self._thread is None and self.database.exists()):
                before, self.audits = self.audits, audit_statuses(self._connect())
                for digest, it in self.audits.items():
                    if it.alarm and digest in before and not before[digest].alarm:
                        log.error(
                            "Alarm: `%s` of %s breaks its certified error rate. %d of its %d "
                            "audited answers are wrong",
                            *(it.name, it.file, it.wrong, it.audited),
                        )

    def _connect(self) -> Connection:
        if self._connection is None:
            connection = self.database.connect(create=True)
            if self._is_server:
                retention.set_limits(connection, self.settings)
            self._connection = connection
        return self._connection

    @contextlib.contextmanager
    def _errors_logged(self) -> Iterator[None]:
        """No error may end the thread or reach a request."""
        try:
            with storage_errors(self.database.path):
                yield
        except Exception as error:
            self.log_failure(error)

    def log_failure(self, error: Exception) -> None:
        if time.monotonic() > self._next_log:
            self._next_log = time.monotonic() + UPKEEP_SECONDS
            log.error(
                "Requests are answered, but not recorded or audited; `feedback.record: false` "
                "turns recording off. %s",
                error,
                exc_info=not isinstance(error, StorageError) and error,
            )
