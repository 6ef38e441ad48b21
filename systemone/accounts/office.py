"""Everything that a running server keeps of accounts, and its upkeep."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable
from sqlite3 import Connection
from typing import TypeVar

from systemone.accounts.bookkeeper import KeylessBookkeeper, LedgerWriter
from systemone.accounts.database import Database, StorageError
from systemone.accounts.keyring import Keyring
from systemone.config.settings import Settings
from systemone.protocol.errors import SystemOneError

T = TypeVar("T")

# Apart from the accounts, so that a server without keys never makes or needs their database.
KEYLESS_FILE_NAME = "keyless-replays.db"
WATCH_SECONDS = 0.2
UPKEEP_SECONDS = 1


class AccountService:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.data_dir)
        self.keyring = Keyring(self.database)
        self.books = LedgerWriter(self.database, settings.accounts)
        keyless = Database(settings.data_dir, KEYLESS_FILE_NAME)
        self.keyless_books = KeylessBookkeeper(keyless, settings.accounts)

    async def query(self, job: Callable[[Connection], T]) -> T:
        """For the console: on a thread and a connection that no decision waits for."""

        def run() -> T:
            with self.database.opened() as connection:
                return job(connection)

        try:
            return await asyncio.to_thread(run)
        except StorageError as error:
            raise error.refusal() from error

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        chores = [asyncio.create_task(self._watch()), asyncio.create_task(self._keep_up())]
        try:
            yield
        finally:
            for chore in chores:
                chore.cancel()
            await self.books.close()
            await self.keyless_books.close()
            await self.keyring.close()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            await self.keyring.refresh()

    async def _keep_up(self) -> None:
        # An earlier server's replies must expire although no request may ever need their file.
        inherited = os.path.exists(self.keyless_books.database.path)
        while True:
            await asyncio.sleep(UPKEEP_SECONDS)
            for books in (self.books, self.keyless_books):
                if books.started or (inherited and books is self.keyless_books):
                    await asyncio.to_thread(books.database.flush)
                    with contextlib.suppress(SystemOneError):  # it is in the log
                        await books.ask(lambda ledger: ledger.prune(time.time()))
