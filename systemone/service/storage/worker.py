"""A thread with a connection of its own, so that the event loop never waits for a database."""

import asyncio
import contextlib
import logging
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from sqlalchemy import Connection

from systemone.protocol.errors import SystemOneError
from systemone.service.storage.database import Database, StorageError, disconnect

log = logging.getLogger(__name__)

Job = TypeVar("Job")

# A database that hangs gives no error of its own. This is longer than the wait for a lock.
STALL_SECONDS = 8
CLOSE_SECONDS = 20
LOG_INTERVAL_SECONDS = 60


class _Group(Generic[Job]):
    """The jobs of one iteration of an event loop. Waking the thread for each would cost more."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.jobs: list[Job] = []
        self.futures: list[asyncio.Future[Any]] = []
        self.timer: asyncio.TimerHandle | None = None
        self.ended = False

    def end(self, outcomes: Sequence[Any]) -> None:
        self.ended = True
        if self.timer:
            self.timer.cancel()
        for future, outcome in zip(self.futures, outcomes, strict=True):
            if future.done():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def fail(self, error: Exception) -> None:
        self.end(
            [error.for_client() if isinstance(error, StorageError) else error for _ in self.jobs]
        )


class DatabaseWorker(ABC, Generic[Job]):
    """Jobs run in order. Those that queue up during one batch are the next."""

    tick_seconds: ClassVar[float]
    # For the log: what it means that the database has failed.
    consequence: ClassVar[str]

    def __init__(self, database: Database) -> None:
        self.database = database
        self._connection: Connection | None = None
        self._failure: StorageError | None = None
        self._filling: _Group[Job] | None = None
        self._groups: queue.SimpleQueue[_Group[Job] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._busy_since: float | None = None
        self._closing = False
        self._next_log = 0.0

    @property
    def error(self) -> StorageError | None:
        """Why the database cannot be used, until it has worked again."""
        since = self._busy_since
        return (
            self._stall() if since and time.monotonic() > since + STALL_SECONDS else self._failure
        )

    @property
    def started(self) -> bool:
        return self._thread is not None

    def start(self) -> None:
        if self._thread is None:
            self._closing = False
            self._thread = threading.Thread(
                None, self._run_thread, type(self).__name__, daemon=True
            )
            self._thread.start()

    def close(self) -> None:
        """Blocks for a last tick."""
        if (thread := self._thread) is not None:
            self._groups.put(None)
            thread.join(CLOSE_SECONDS)
            self._thread = None

    def submit(self, job: Job) -> "asyncio.Future[Any]":
        """Its outcome, or a 503 within `STALL_SECONDS`. Cancelling does not stop the job."""
        if (group := self._filling) is None or group.loop is not asyncio.get_running_loop():
            group = self._filling = _Group()
            group.loop.call_soon(self._send, group)
            self.start()
        group.jobs.append(job)
        group.futures.append(future := group.loop.create_future())
        return future

    @abstractmethod
    def _run(self, jobs: list[Job]) -> list[Any]:
        """Each job's result or exception. To raise one fails them all."""

    @abstractmethod
    def _tick(self) -> None: ...

    def _connect(self) -> Connection:
        return self.database.connect(create=True)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Connection]:
        """After a failure it connects anew, perhaps to another file or another primary."""
        try:
            with self.database.errors():
                self._connection = self._connection or self._connect()
                yield self._connection
        except StorageError:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        if self._connection is not None:
            disconnect(self._connection)
            self._connection = None

    def _recovered(self) -> None:
        if self._failure is not None:
            self._failure, self._next_log = None, 0
            log.info("%s works again, for %s", self.database.name, self.database.schema.name)

    def report(self, error: Exception) -> None:
        """Logs at most once a minute. Only a bug has its trace logged."""
        if isinstance(error, StorageError):
            self._failure = error
        if time.monotonic() > self._next_log:
            self._next_log = time.monotonic() + LOG_INTERVAL_SECONDS
            trace = not isinstance(error, StorageError | SystemOneError) and error
            log.error("%s. %s", self.consequence, error, exc_info=trace)

    def _stall(self) -> StorageError:
        problem = "it does not answer"
        return StorageError(self.database.name, problem, "check its load", unreachable=problem)

    def _send(self, group: _Group[Job]) -> None:
        self._filling = None
        group.timer = group.loop.call_later(STALL_SECONDS, lambda: group.fail(self._stall()))
        self._groups.put(group)

    def _run_thread(self) -> None:
        next_tick = time.monotonic() + self.tick_seconds
        while not self._closing:
            groups = self._take(next_tick - time.monotonic())
            self._busy_since = time.monotonic()
            if groups:
                with self._failing(groups):
                    outcomes = iter(self._run([job for group in groups for job in group.jobs]))
                    for group in groups:
                        _call_on_loop(group, group.end, [next(outcomes) for _ in group.jobs])
            if self._closing or time.monotonic() >= next_tick:
                with self._failing([]):
                    self._tick()
                next_tick = time.monotonic() + self.tick_seconds
            self._busy_since = None
        self._disconnect()

    def _take(self, seconds: float = 0) -> list[_Group[Job]]:
        taken = []
        with contextlib.suppress(queue.Empty):
            taken.append(self._groups.get(timeout=max(seconds, 0)))
            while not self._groups.empty():
                taken.append(self._groups.get())
        self._closing |= None in taken
        return [group for group in taken if group and not group.ended]

    @contextlib.contextmanager
    def _failing(self, groups: list[_Group[Job]]) -> Iterator[None]:
        """No error ends the thread. One wait for a lock or a connection answers all who wait."""
        try:
            yield
        except Exception as error:
            self.report(error)
            if isinstance(error, StorageError) and error.unreachable:
                groups = groups + self._take()
            for group in groups:
                _call_on_loop(group, group.fail, error)


def _call_on_loop(group: _Group[Any], function: Any, argument: object) -> None:
    with contextlib.suppress(RuntimeError):  # a script's loop may have closed
        group.loop.call_soon_threadsafe(function, argument)
