"""An in-memory copy of the API keys, so that checking one costs a hash and a look-up."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from sqlite3 import Connection

from msgspec import Struct

from systemone.service.accounts.database import Database, StorageError, storage_errors
from systemone.service.accounts.keys import hash_secret

log = logging.getLogger(__name__)


class Caller(Struct, frozen=True):
    """A live key, and its account."""

    key: str
    account: int
    metered: bool
    rate: int | None
    cache_salt: str
    reviewer: bool = False


class KeyCache:
    def __init__(self, database: Database) -> None:
        """Raises `StorageError` for a database that is there and cannot be used."""
        self.keys_on = False
        # Why the database cannot be read. Requests are refused until it can.
        self.error: StorageError | None = None
        self._database = database
        self._connection: Connection | None = None
        self._revision: int | None = None
        self._by_hash: dict[bytes, Caller] = {}
        self._by_id: dict[str, Caller] = {}
        self._thread = ThreadPoolExecutor(1, "key-cache")
        self._read()

    def find(self, key: str) -> Caller | None:
        return self._by_hash.get(hash_secret(key))

    def find_by_id(self, key_id: str) -> Caller | None:
        return self._by_id.get(key_id)

    async def refresh(self) -> None:
        was_on = self.keys_on
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._read)
            self.error = None
        except StorageError as error:
            if self.error is None:
                log.error("Requests are refused until the keys can be read. %s", error)
            self.error = error
        if self.keys_on and not was_on:
            log.info("Keys are on: a request now needs one")

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)
        self._thread.shutdown(wait=False)

    def _read(self) -> None:
        if self._connection is None and not self._database.exists():
            return
        connection = self._connection = self._connection or self._database.connect()
        try:
            with storage_errors(self._database.path):
                self._database.check_version(connection)
                [(revision,)] = connection.execute("SELECT revision FROM counters")
                if revision != self._revision:
                    self._load(connection)
                    self._revision = revision
        finally:
            # Until there is a key, the file may yet be deleted and made anew.
            if not self.keys_on:
                self._disconnect()

    def _load(self, connection: Connection) -> None:
        rows = connection.execute(
            """SELECT hash, revoked, keys.id, account, credits IS NOT NULL, rate, cache_salt,
                reviewer
            FROM keys JOIN accounts ON accounts.id = account"""
        ).fetchall()
        self._by_hash = {hash_: Caller(*rest) for hash_, revoked, *rest in rows if not revoked}
        self._by_id = {caller.key: caller for caller in self._by_hash.values()}
        self.keys_on = self.keys_on or bool(rows)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._revision = None, None
