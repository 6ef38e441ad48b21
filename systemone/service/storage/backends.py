"""All that differs between a SQLite file and PostgreSQL, and the choice between them."""

import contextlib
import fcntl
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    Engine,
    Integer,
    MetaData,
    NullPool,
    Table,
    create_engine,
    inspect,
    select,
)
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, ProgrammingError

from systemone.config.extras import require
from systemone.config.loading import data_folder
from systemone.config.settings import Settings
from systemone.protocol.errors import SetupError
from systemone.service.storage.database import DISK_REMEDY, Database, StorageError, transaction
from systemone.service.storage.tables import Schema

APPLICATION_ID = int.from_bytes(b"Sys1")
# The wait for a lock, or for a connection.
BUSY_SECONDS = 5
# SQLite checkpoints the write-ahead log, which waits for the disk, after this many pages.
CHECKPOINT_PAGES = 4_000
SQLITE_REMEDIES = {
    sqlite3.SQLITE_FULL: "free some space on that disk",
    sqlite3.SQLITE_IOERR: "check that its disk works and is not full",
    sqlite3.SQLITE_CORRUPT: "move it away, and restore it from a backup",
    sqlite3.SQLITE_NOTADB: "move it away and restore it from a backup, or check --data-dir",
}
# By SQLSTATE.
POSTGRES_REMEDIES = {
    "53100": "free some space on its disk",
    "42501": "make this user the database's owner",
    "42P07": "give systemone a database of its own",
    "42P01": "restore it from a backup",
    "25006": "name the primary, and not a standby",
}
LOCK_NOT_AVAILABLE = "55P03"
# An `@` or `/` in the password would put a part of it in the host, and so in messages.
POSTGRES_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/]*@)?([^@?]*)(?:\?.*)?)", re.I)
# So that a host that has gone is noticed in seconds, not in the kernel's minutes.
POSTGRES_DEFAULTS = {
    "connect_timeout": BUSY_SECONDS,
    "tcp_user_timeout": 2000 * BUSY_SECONDS,
    "keepalives_idle": BUSY_SECONDS,
    "keepalives_interval": 1,
    "keepalives_count": BUSY_SECONDS,
    "target_session_attrs": "read-write",
    "fallback_application_name": "systemone",
}


def find_database(settings: Settings, schema: Schema) -> Database:
    if settings.database_url:
        return PostgresDatabase(settings.database_url, schema)
    path = data_folder(settings) / schema.file
    return SqliteDatabase(path, schema, is_default=not settings.data_dir)


class SqliteDatabase(Database):
    def __init__(
        self, path: Path | None, schema: Schema, *, name: str = "", is_default: bool = False
    ) -> None:
        """With no `path`, each connection has a database of its own in memory."""
        super().__init__(schema)
        self.path, self.name = path, name or str(path or "memory")
        self._is_default = is_default

    def exists(self) -> bool:
        """A folder that cannot be looked into may hold keys, so that is an error."""
        if self.path is None:
            return True
        # But a service user often has somebody else's home, or none.
        if self._is_default and not os.path.exists(self.path.parent):
            return False
        # If the database's own path counted as a folder with no keys, the server would be open.
        if os.path.isfile(self.path.parent):
            raise StorageError(self.path.parent, "is a file", "give --data-dir a folder")
        with self.errors(), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return bool(self.path.stat())
        return False

    @contextlib.contextmanager
    def opened(self, *, create: bool = False) -> Iterator[Connection]:
        """Without `create`, a missing file reads as an empty one."""
        database = (
            self if create or self.exists() else SqliteDatabase(None, self.schema, name=self.name)
        )
        with Database.opened(database, create=create) as connection:
            yield connection

    def used_bytes(self, connection: Connection) -> int:
        size: int = connection.exec_driver_sql(
            """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        ).scalar_one()
        return size

    def erase_deleted(self, connection: Connection) -> None:
        with self._only_writer(connection):
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()

    def flush(self) -> None:
        with contextlib.suppress(OSError), open(f"{self.path}-wal", "rb") as log:
            os.fsync(log)

    def commit_lazily(self, connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA synchronous = NORMAL")

    def begin_reading(self, connection: Connection) -> AbstractContextManager[None]:
        return transaction(connection, "BEGIN")

    @contextlib.contextmanager
    def begin_writing(self, connection: Connection) -> Iterator[None]:
        with self._only_writer(connection), transaction(connection, "BEGIN IMMEDIATE"):
            yield

    @contextlib.contextmanager
    def _only_writer(self, connection: Connection) -> Iterator[None]:
        """Up to 3.51.2, SQLite can lose a commit that is made during another's checkpoint.

        It checkpoints after a commit has given up its own lock, so this one covers both. It is on
        the log, since closing another descriptor of the database would drop SQLite's locks.
        """
        if (log := _driver(connection).log) is None:
            yield
            return
        self._retry(lambda: fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB))
        try:
            yield
        finally:
            fcntl.flock(log, fcntl.LOCK_UN)

    def _retry(self, attempt: Callable[[], object]) -> None:
        """For a lock that is refused without a wait."""
        deadline = time.monotonic() + BUSY_SECONDS
        while time.monotonic() < deadline:
            try:
                attempt()
                return
            except (BlockingIOError, DBAPIError) as error:
                if isinstance(error, DBAPIError) and _sqlite_code(error) != sqlite3.SQLITE_BUSY:
                    raise
            time.sleep(0.001)
        raise _busy(self)

    @cached_property
    def _engine(self) -> Engine:
        uri = f"{self.path.as_uri()}?mode=rw" if self.path else ":memory:"
        return _engine(
            "sqlite",
            lambda: sqlite3.connect(
                uri, BUSY_SECONDS, check_same_thread=False, uri=True, factory=_SqliteConnection
            ),
        )

    def _open(self, create: bool) -> Connection:
        if create and self.path and not self.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its other files the mode of this one.
            with contextlib.suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)
        return self._engine.connect()

    def _configure(self, connection: Connection) -> None:
        self._retry(lambda: connection.exec_driver_sql("PRAGMA journal_mode = WAL").all())
        for pragma in (
            "synchronous = FULL",
            "foreign_keys = ON",
            "secure_delete = ON",  # deleted states and replies are overwritten
            f"wal_autocheckpoint = {CHECKPOINT_PAGES}",
            "schema_version",  # a read opens the log, which then stays until the last connection
        ):
            connection.exec_driver_sql(f"PRAGMA {pragma}").close()
        if self.path:
            _driver(connection).log = os.open(f"{os.path.realpath(self.path)}-wal", os.O_RDONLY)

    def _read_version(self, connection: Connection) -> int:
        owner, version, is_own = connection.exec_driver_sql(
            """SELECT application_id, user_version, (SELECT max(name = ?) FROM sqlite_master)
            FROM pragma_application_id, pragma_user_version""",
            (self.schema.name,),
        ).one()
        if owner != APPLICATION_ID and is_own is not None:
            problem = "the file is another program's database"
            raise StorageError(self.name, problem, "choose another --data-dir")
        if is_own == 0 and version <= self.schema.version:
            problem = f"the file has no {self.schema.name}"
            raise StorageError(self.name, problem, "check that it is the right one")
        return int(version)

    def _write_version(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.exec_driver_sql(f"PRAGMA user_version = {self.schema.version}")

    def _describe(self, error: DBAPIError) -> StorageError | None:
        if isinstance(error, IntegrityError | ProgrammingError):
            return None
        if (code := _sqlite_code(error)) == sqlite3.SQLITE_BUSY:
            return _busy(self)
        return StorageError(self.name, str(error.orig), SQLITE_REMEDIES.get(code, DISK_REMEDY))


class _SqliteConnection(sqlite3.Connection):
    # A descriptor of the write-ahead log, to lock.
    log: int | None = None

    def close(self) -> None:
        if (log := self.log) is not None:
            self.log = None
            os.close(log)
        super().close()


def _driver(connection: Connection) -> _SqliteConnection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, _SqliteConnection)
    return driver


def _sqlite_code(error: DBAPIError) -> int:
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF


class PostgresDatabase(Database):
    def __init__(self, url: str, schema: Schema) -> None:
        """libpq reads the URL, so its parameters, `PGPASSWORD` and several hosts all work."""
        super().__init__(schema)
        self._psycopg = require("psycopg", "postgres")
        try:
            if not (match := POSTGRES_URL.fullmatch(url.strip())):
                raise ValueError
            self._parameters = self._psycopg.conninfo.conninfo_to_dict(f"postgresql://{match[1]}")
        except (ValueError, self._psycopg.Error):
            # libpq's own message would quote the password.
            raise SetupError(
                "database_url: write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, with any "
                "`@`, `/`, `%` or space in the password percent-encoded; for SQLite, leave it out"
            ) from None
        self.name = f"postgresql://{match[2]}"
        self._version = Table(f"{schema.name}_version", MetaData(), Column("version", Integer))
        # A replica that hangs with the lock is cut off, so that it stops no other.
        self._begin = f"""BEGIN ISOLATION LEVEL READ COMMITTED;
            SET LOCAL lock_timeout = '{BUSY_SECONDS}s';
            SET LOCAL idle_in_transaction_session_timeout = '{800 * BUSY_SECONDS:.0f}ms';
            SELECT pg_advisory_xact_lock({APPLICATION_ID}, hashtext('{schema.name}'))"""

    def begin_reading(self, connection: Connection) -> AbstractContextManager[None]:
        return transaction(connection, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_writing(self, connection: Connection) -> AbstractContextManager[None]:
        return transaction(connection, self._begin)

    @cached_property
    def _engine(self) -> Engine:
        parameters = POSTGRES_DEFAULTS | self._parameters | {"client_encoding": "UTF8"}
        return _engine("postgresql+psycopg", lambda: self._psycopg.connect(**parameters))

    def _open(self, create: bool) -> Connection:
        return self._engine.connect()

    def _configure(self, connection: Connection) -> None:
        if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            problem = f"its encoding is {encoding}"
            raise StorageError(self.name, problem, "create it with `ENCODING 'UTF8'`")

    def _read_version(self, connection: Connection) -> int:
        if not (connection.info.get("made") or inspect(connection).has_table(self._version.name)):
            return 0
        connection.info["made"] = True
        return int(connection.scalar(select(self._version)) or 0)

    def _write_version(self, connection: Connection) -> None:
        self._version.create(connection, checkfirst=True)
        connection.execute(self._version.delete())
        connection.execute(self._version.insert().values(version=self.schema.version))

    def _describe(self, error: DBAPIError) -> StorageError | None:
        state = getattr(error.orig, "sqlstate", None) or ""
        problem = " ".join(str(error.orig).partition("\n")[0].split())
        if state == LOCK_NOT_AVAILABLE:
            return _busy(self)
        if remedy := POSTGRES_REMEDIES.get(state):
            return StorageError(self.name, problem, remedy)
        if isinstance(error, DataError | IntegrityError | ProgrammingError):
            return None
        remedy = "check that it runs, and `database_url`"
        return StorageError(self.name, problem, remedy, unreachable="there is no connection to it")


def _engine(dialect: str, connect: Callable[[], Any]) -> Engine:
    """With no pool, since each thread keeps its connection. Errors do not quote users' text."""
    return create_engine(
        f"{dialect}://",
        creator=connect,
        poolclass=NullPool,
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
    )


def _busy(database: Database) -> StorageError:
    problem, remedy = "database is locked", "another program holds it; try again"
    return StorageError(database.name, problem, remedy, unreachable=problem)
