"""A running server's access to the accounts' database, and its background maintenance."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable
from sqlite3 import Connection
from typing import TypeVar

from systemone.config.settings import Settings
from systemone.engines.scheduling.workers import WorkerPool
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.service.accounts.database import Database, StorageError
from systemone.service.accounts.key_cache import KeyCache
from systemone.service.accounts.ledger_writer import KeylessLedgerWriter, LedgerWriter

T = TypeVar("T")

# Apart from the accounts, so that a server without keys never makes or needs their database.
KEYLESS_FILE_NAME = "keyless-replays.db"
KEY_REFRESH_SECONDS = 0.2
MAINTENANCE_SECONDS = 1
QUERY_THREADS = 2


class AccountService:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.data_dir)
        self.key_cache = KeyCache(self.database)
        self.ledger = LedgerWriter(self.database, settings.accounts)
        keyless = Database(settings.data_dir, KEYLESS_FILE_NAME)
        self.keyless_ledger = KeylessLedgerWriter(keyless, settings.accounts)
        self._query_pool = WorkerPool(QUERY_THREADS)

    @property
    def ready(self) -> bool:
        """False while the keys cannot be read, or requests cannot be recorded."""
        return self.key_cache.error is None and not self.ledger.failing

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
        tasks = [asyncio.create_task(self._refresh_keys()), asyncio.create_task(self._maintain())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await self.ledger.close()
            await self.keyless_ledger.close()
            await self.key_cache.close()

    async def _refresh_keys(self) -> None:
        while True:
            await asyncio.sleep(KEY_REFRESH_SECONDS)
            await self.key_cache.refresh()

    async def _maintain(self) -> None:
        # An earlier server's replies must expire although no request may ever need their file.
        inherited = os.path.exists(self.keyless_ledger.database.path)
        while True:
            await asyncio.sleep(MAINTENANCE_SECONDS)
            for writer in (self.ledger, self.keyless_ledger):
                if writer.started or (inherited and writer is self.keyless_ledger):
                    await asyncio.to_thread(writer.database.flush)
                    with contextlib.suppress(SystemOneError):  # it is in the log
                        await writer.submit(lambda ledger: ledger.prune(time.time()))
                        if writer.failing:
                            await writer.probe()
