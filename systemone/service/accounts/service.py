"""A running server's access to the accounts: its copy of the keys, and its ledger's thread."""

import asyncio
import contextlib
import logging
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from sqlalchemy import Connection, select

from systemone.config.settings import AccountSettings, Settings
from systemone.engines.scheduling.workers import WorkerPool
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.service.accounts.ledger import Attempt, Fail, Ledger, Settle, Step, probe
from systemone.service.accounts.registry import Caller, hash_secret, keep_revocations, live_callers
from systemone.service.accounts.replays import Reply
from systemone.service.storage.backends import SqliteDatabase, find_database
from systemone.service.storage.database import Database, StorageError
from systemone.service.storage.tables import ACCOUNTS, KEYLESS_REPLAYS, accounts, counters, keys
from systemone.service.storage.worker import DatabaseWorker

log = logging.getLogger(__name__)

T = TypeVar("T")

FLUSH_SECONDS = 1
QUERY_THREADS = 2
REVISION = select(counters.c.revision)


class AccountService:
    def __init__(self, settings: Settings) -> None:
        self.database = find_database(settings, ACCOUNTS)
        self.key_cache = KeyCache(self.database)
        self.ledger = self.keyless_ledger = LedgerWriter(self.database, settings.accounts)
        self.has_replicas = self.database.path is None
        if not self.has_replicas:
            keyless = find_database(settings, KEYLESS_REPLAYS)
            self.keyless_ledger = KeylessLedgerWriter(keyless, settings.accounts)
        self._query_pool = WorkerPool(QUERY_THREADS)

    @property
    def ready(self) -> bool:
        """False while the keys cannot be read, or requests cannot be recorded."""
        return self.key_cache.error is None and self.ledger.error is None

    async def query(self, job: Callable[[Connection], T], account: int | None = None) -> T:
        """For the console: on threads that accounts share fairly and that no decision needs."""

        def run() -> T:
            with self.database.opened() as connection:
                return job(connection)

        try:
            return await self._query_pool.run(run, 1, RequestContext(account=account))
        except StorageError as error:
            raise error.for_client() from error

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.key_cache.start()
        # What an earlier server stored must expire, although no request may ever need it.
        for ledger in (self.ledger, self.keyless_ledger):
            if (path := ledger.database.path) is None or os.path.exists(path):
                ledger.start()
        flushing = asyncio.create_task(self._flush())
        try:
            yield
        finally:
            flushing.cancel()
            workers: set[DatabaseWorker[Any]] = {self.ledger, self.keyless_ledger, self.key_cache}
            await asyncio.gather(*(asyncio.to_thread(it.close) for it in workers))

    async def _flush(self) -> None:
        while not self.has_replicas:
            await asyncio.sleep(FLUSH_SECONDS)
            for ledger in (self.ledger, self.keyless_ledger):
                if ledger.started:
                    await asyncio.to_thread(ledger.database.flush)


class KeyCache(DatabaseWorker[None]):
    """A copy of the keys in memory, so that checking one costs a hash and a look-up."""

    tick_seconds = 0.2
    consequence = "Requests are refused until the keys can be read"

    def __init__(self, database: Database) -> None:
        """Raises `StorageError` for a database that is there and cannot be used."""
        super().__init__(database)
        self.keys_on = False
        # Once keys are on: the same for every server on this database, and known to no caller.
        self.secret = ""
        self._revision: int | None = None
        self._by_hash: dict[bytes, Caller] = {}
        self._by_id: dict[str, Caller] = {}
        self._read()

    def find(self, key: str) -> Caller | None:
        return self._by_hash.get(hash_secret(key))

    def find_by_id(self, key_id: str) -> Caller | None:
        return self._by_id.get(key_id)

    async def refresh(self) -> None:
        await self.submit(None)

    def _run(self, jobs: list[None]) -> list[Any]:
        self._tick()
        return jobs

    def _tick(self) -> None:
        was_on = self.keys_on
        self._read()
        self._recovered()
        if self.keys_on and not was_on:
            log.info("Keys are on: a request now needs one")

    def _connect(self) -> Connection:
        self._revision = None
        return self.database.connect()

    def _read(self) -> None:
        if not self.keys_on and not self.database.exists():
            return
        with self._connected() as connection:
            self.database.check_version(connection)
            if (revision := connection.scalar(REVISION)) != self._revision:
                self._load(connection)
                self._revision = revision
        # Until there is a key, a file may yet be deleted and made anew.
        if not self.keys_on and self.database.path:
            self._disconnect()

    def _load(self, connection: Connection) -> None:
        first = select(accounts.c.cache_salt).join_from(keys, accounts).order_by(keys.c.created)
        if secret := connection.scalar(first.limit(1)):
            keep_revocations(connection)
        self._by_hash = live_callers(connection)
        self._by_id = {caller.key: caller for caller in self._by_hash.values()}
        if secret:
            self.secret, self.keys_on = secret, True


class LedgerWriter(DatabaseWorker[Step]):
    tick_seconds = 1
    consequence = "Requests are refused while they cannot be recorded"

    def __init__(self, database: Database, settings: AccountSettings) -> None:
        super().__init__(database)
        self._ledger = Ledger(settings)
        self._unconfirmed: deque[Attempt] = deque()

    async def settle(self, attempt: Attempt, body: bytes, tokens: int, ms: float) -> Reply:
        """A database that fails during a commit may have made it. That charge is refunded later.

        With an Idempotency-Key it stands, since a retry at another replica may have had the reply.
        """
        try:
            reply: Reply = await self.submit(Settle(attempt, body, tokens, ms))
        except SystemOneError as error:
            if error.code == "OVERLOADED" and attempt.idempotency_key is None:
                self._unconfirmed.append(attempt)
            raise
        return reply

    async def fail(self, attempt: Attempt, code: str, ms: float) -> None:
        """The request's own error comes first, and does not wait for a database that is down."""
        if self.error is None:
            with contextlib.suppress(SystemOneError):
                await self.submit(Fail(attempt, code, ms))

    def _connect(self) -> Connection:
        connection = self.database.connect(create=self.database.schema is KEYLESS_REPLAYS)
        self.database.commit_lazily(connection)
        self._ledger.reconnected(connection)
        return connection

    def _run(self, jobs: list[Step]) -> list[Any]:
        with self._connected() as connection:
            return self._ledger.run(connection, jobs, time.time())

    def _tick(self) -> None:
        unconfirmed = [self._unconfirmed.popleft() for _ in range(len(self._unconfirmed))]
        unconfirmed = [it for it in unconfirmed if it.recorded]
        try:
            with self._connected() as connection:
                if unconfirmed:
                    self._ledger.refund(connection, unconfirmed)
                    unconfirmed = []
                self._ledger.prune(connection, time.time())
                # No request may come to find this out while /readyz is 503.
                if self._failure is not None:
                    probe(connection)
                    self._recovered()
        finally:
            self._unconfirmed.extend(unconfirmed)


class KeylessLedgerWriter(LedgerWriter):
    """Keeps only replays. No credits are at stake, so it falls back to memory if the disk fails."""

    def _run(self, jobs: list[Step]) -> list[Any]:
        try:
            return super()._run(jobs)
        except StorageError as error:
            log.warning("Replies to an Idempotency-Key are now kept in memory. %s", error)
            self.database = SqliteDatabase(None, KEYLESS_REPLAYS)
            return super()._run(jobs)
