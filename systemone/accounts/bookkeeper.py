"""Runs the ledger on a thread of its own, so that the event loop never waits for the disk."""

import asyncio
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from systemone.accounts.database import Database, StorageError, explained, in_memory
from systemone.accounts.ledger import Ledger, Ticket
from systemone.config.settings import AccountSettings
from systemone.protocol.errors import SystemOneError

log = logging.getLogger(__name__)

T = TypeVar("T")
Entry: TypeAlias = tuple[Callable[[Ledger], Any], "asyncio.Future[Any]"]
# An entry to run, a ticket to release, or the end.
Errand: TypeAlias = Entry | Ticket | None

# The log is copied into the database, with a wait for the disk, after this many pages.
CHECKPOINT_PAGES = 4_000
COMPLAINT_SECONDS = 60


class LedgerWriter:
    """Entries run in order. Those that queue up during one commit share the next."""

    def __init__(self, database: Database, settings: AccountSettings) -> None:
        self.database = database
        self._settings = settings
        self._gathered: list[Errand] = []
        self._errands: queue.SimpleQueue[list[Errand]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._ledger: Ledger | None = None
        self._quiet_until = 0.0

    @property
    def started(self) -> bool:
        return self._thread is not None

    def ask(self, entry: Callable[[Ledger], T]) -> "asyncio.Future[T]":
        """Its result, once it is committed. Cancelling the future does not stop the entry."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if self._thread is None:
            self._thread = threading.Thread(None, self._work, "ledger", [loop], daemon=True)
            self._thread.start()
        self._send((entry, future))
        return future

    def release(self, ticket: Ticket) -> None:
        """After the ticket's entries, and whatever becomes of the batch."""
        if self.started:
            self._send(ticket)

    async def close(self) -> None:
        if self._thread is not None:
            self._send(None)
            await asyncio.to_thread(self._thread.join)

    def _send(self, errand: Errand) -> None:
        """Once in a turn of the loop, or the thread would wake, and commit, for each request."""
        if not self._gathered:
            asyncio.get_running_loop().call_soon(self._hand_over)
        self._gathered.append(errand)

    def _hand_over(self) -> None:
        self._errands.put(self._gathered)
        self._gathered = []

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        closing = False
        while not closing:
            taken = self._errands.get()
            while not self._errands.empty():
                taken += self._errands.get()
            closing = None in taken
            for released, group in itertools.groupby(filter(None, taken), _is_release):
                items: list[Any] = list(group)
                if not released:
                    loop.call_soon_threadsafe(_deliver, items, self._attempt(items))
                elif self._ledger is not None:
                    for ticket in items:
                        self._ledger.release(ticket)
        if self._ledger is not None:
            self._ledger.close()

    def _attempt(self, batch: list[Entry]) -> list[Any]:
        try:
            return self._run(batch)
        except StorageError as error:
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + COMPLAINT_SECONDS
                log.error("Requests are refused while they cannot be recorded. %s", error)
            return [error.refusal() for _ in batch]
        except Exception as bug:
            return [bug] * len(batch)

    def _run(self, batch: list[Entry]) -> list[Any]:
        """A refusal fails its own entry. A fault of the database fails them all."""
        with explained(self.database.path):
            ledger = self._ledger = self._ledger or self._open()
            try:
                outcomes = [_outcome(entry, ledger) for entry, _ in batch]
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


class KeylessBookkeeper(LedgerWriter):
    """Keeps only replays. No credits are at stake, so memory will do where the disk will not."""

    def _run(self, batch: list[Entry]) -> list[Any]:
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


def _is_release(item: Entry | Ticket) -> bool:
    return isinstance(item, Ticket)


def _outcome(entry: Callable[[Ledger], Any], ledger: Ledger) -> Any:
    try:
        return entry(ledger)
    except SystemOneError as refusal:
        return refusal


def _deliver(batch: list[Entry], outcomes: list[Any]) -> None:
    for (_, future), outcome in zip(batch, outcomes, strict=True):
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
