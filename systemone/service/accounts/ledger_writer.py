"""Runs the ledger on a thread of its own, so that the event loop never waits for the disk."""

import asyncio
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from systemone.config.settings import AccountSettings
from systemone.protocol.errors import SystemOneError
from systemone.service.accounts.database import Database, StorageError, in_memory, storage_errors
from systemone.service.accounts.ledger import Attempt, Ledger

log = logging.getLogger(__name__)

T = TypeVar("T")
Operation: TypeAlias = tuple[Callable[[Ledger], Any], "asyncio.Future[Any]"]
# An operation to run, an attempt whose credits to release, or None to stop.
Command: TypeAlias = Operation | Attempt | None

# SQLite checkpoints the write-ahead log, which waits for the disk, after this many pages.
CHECKPOINT_PAGES = 4_000
LOG_INTERVAL_SECONDS = 60


class LedgerWriter:
    """Operations run in order. Those that queue up during one commit share the next."""

    def __init__(self, database: Database, settings: AccountSettings) -> None:
        self.database = database
        # Set by a batch that could not be written, and cleared by a `probe` that could.
        self.failing = False
        self._settings = settings
        self._pending: list[Command] = []
        self._commands: queue.SimpleQueue[list[Command]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._ledger: Ledger | None = None
        self._next_log_time = 0.0

    @property
    def started(self) -> bool:
        return self._thread is not None

    def submit(self, operation: Callable[[Ledger], T]) -> "asyncio.Future[T]":
        """Its result, once it is committed. Cancelling the future does not stop the operation."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if self._thread is None:
            self._thread = threading.Thread(None, self._run_thread, "ledger", [loop], daemon=True)
            self._thread.start()
        self._send((operation, future))
        return future

    def release(self, attempt: Attempt) -> None:
        """After the attempt's operations, whether or not they are committed."""
        if self.started:
            self._send(attempt)

    async def probe(self) -> None:
        """Finds out whether writes work again, since no request may come while /readyz is 503."""
        await self.submit(Ledger.probe)
        self.failing, self._next_log_time = False, 0
        log.info("The database can be written again")

    async def close(self) -> None:
        if self._thread is not None:
            self._send(None)
            await asyncio.to_thread(self._thread.join)

    def _send(self, command: Command) -> None:
        """Flushes once per loop iteration, or the thread would wake and commit for each request."""
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append(command)

    def _flush(self) -> None:
        self._commands.put(self._pending)
        self._pending = []

    def _run_thread(self, loop: asyncio.AbstractEventLoop) -> None:
        closing = False
        while not closing:
            taken = self._commands.get()
            while not self._commands.empty():
                taken += self._commands.get()
            closing = None in taken
            for released, group in itertools.groupby(filter(None, taken), _is_release):
                items: list[Any] = list(group)
                if not released:
                    loop.call_soon_threadsafe(_deliver, items, self._try_batch(items))
                elif self._ledger is not None:
                    for attempt in items:
                        self._ledger.release(attempt)
        if self._ledger is not None:
            self._ledger.close()

    def _try_batch(self, batch: list[Operation]) -> list[Any]:
        try:
            return self._run(batch)
        except StorageError as error:
            self.failing = True
            if time.monotonic() > self._next_log_time:
                self._next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
                log.error("Requests are refused while they cannot be recorded. %s", error)
            return [error.for_client() for _ in batch]
        except Exception as error:
            return [error] * len(batch)

    def _run(self, batch: list[Operation]) -> list[Any]:
        """A `SystemOneError` fails only its own operation. A database error fails them all."""
        with storage_errors(self.database.path):
            ledger = self._ledger = self._ledger or self._open()
            try:
                outcomes = [_outcome(operation, ledger) for operation, _ in batch]
                ledger.commit()
            except Exception:
                ledger.rollback()
                raise
        return outcomes

    def _open(self, *, create: bool = False) -> Ledger:
        connection = self.database.connect(create=create)
        # A commit then survives the process at once, and a power cut after `Database.flush`.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        return Ledger(connection, self._settings)


class KeylessLedgerWriter(LedgerWriter):
    """Keeps only replays. No credits are at stake, so it falls back to memory if the disk fails."""

    def _run(self, batch: list[Operation]) -> list[Any]:
        try:
            return super()._run(batch)
        except StorageError as error:
            log.warning("Replies to an Idempotency-Key are now kept in memory. %s", error)
            if self._ledger is not None:
                self._ledger.close()
            self._ledger = Ledger(in_memory(), self._settings)
            return super()._run(batch)

    def _open(self, *, create: bool = True) -> Ledger:
        return super()._open(create=create)


def _is_release(item: Operation | Attempt) -> bool:
    return isinstance(item, Attempt)


def _outcome(operation: Callable[[Ledger], Any], ledger: Ledger) -> Any:
    try:
        return operation(ledger)
    except SystemOneError as error:
        return error


def _deliver(batch: list[Operation], outcomes: list[Any]) -> None:
    for (_, future), outcome in zip(batch, outcomes, strict=True):
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
