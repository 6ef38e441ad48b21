"""Finds, opens and migrates the database, and says what is wrong when it cannot."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from sqlite3 import Connection
from typing import TypeAlias

from systemone.protocol.errors import SetupError, SystemOneError
from systemone.service.accounts.migrations import MIGRATIONS

Migrations: TypeAlias = list[list[str]]

FILE_NAME = "systemone.db"
APPLICATION_ID = int.from_bytes(b"Sys1")
BUSY_SECONDS = 5
REMEDIES = {
    sqlite3.SQLITE_FULL: "free some space on that disk",
    sqlite3.SQLITE_IOERR: "check that its disk works and is not full",
    sqlite3.SQLITE_BUSY: "another program holds it; try again",
    sqlite3.SQLITE_CORRUPT: "restore it from a backup",
    sqlite3.SQLITE_NOTADB: "restore it from a backup, or choose another --data-dir",
}


class StorageError(SetupError):
    def __init__(self, path: Path, problem: str, remedy: str) -> None:
        super().__init__(f"{path}: {problem}; {remedy}")
        self.problem = problem

    def for_client(self) -> SystemOneError:
        """The error for an HTTP client, which leaves out the server's path."""
        message = (
            f"the server cannot use its database ({self.problem}), so nothing was charged; "
            "retry later, or tell its owner"
        )
        return SystemOneError("OVERLOADED", message, retry_after=5)


@contextlib.contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    """Turns an error of the file or of its disk into a `StorageError`."""
    usual = "check that this user can write there, and that the disk is not full"
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        raise StorageError(path, str(error), REMEDIES.get(code, usual)) from error
    except OSError as error:
        raise StorageError(path, str(error.strerror).lower(), usual) from error


class Database:
    """A file that need not exist yet. Nothing touches the disk until a method is called."""

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None,
        name: str = FILE_NAME,
        migrations: Migrations | None = None,
    ) -> None:
        """By default it has the accounts' schema."""
        self._migrations = migrations or MIGRATIONS
        self._chosen = bool(data_dir)
        base = os.environ.get("XDG_DATA_HOME", "")
        default = Path(base if os.path.isabs(base) else "~/.local/share", "systemone")
        self.path = Path(os.path.expanduser(data_dir or default), name).absolute()

    def exists(self) -> bool:
        """A folder that cannot be looked into may hold keys, so that is an error."""
        # But a service user often has somebody else's home, or none.
        if not self._chosen and not os.path.exists(self.path.parent):
            return False
        # If the database's own path counted as a folder with no keys, the server would be open.
        if os.path.isfile(self.path.parent):
            raise StorageError(self.path.parent, "is a file", "give --data-dir a folder")
        with storage_errors(self.path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return bool(self.path.stat())
        return False

    def connect(self, *, create: bool = False) -> Connection:
        with storage_errors(self.path):
            if create and not self.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # SQLite gives its other files the mode of this one.
                with contextlib.suppress(FileExistsError):
                    self.path.touch(0o600, exist_ok=False)
            connection = _connect(f"{self.path.as_uri()}?mode=rw")
            try:
                self.check_version(connection)
                _enable_wal(connection)
                _migrate(connection, self._migrations)
            except BaseException:
                connection.close()
                raise
        return connection

    @contextlib.contextmanager
    def opened(self, *, create: bool = False) -> Iterator[Connection]:
        """A connection for one job. Without `create`, a missing file reads as an empty one."""
        on_disk = create or self.exists()
        connection = self.connect(create=create) if on_disk else in_memory(self._migrations)
        with contextlib.closing(connection), storage_errors(self.path):
            yield connection

    def check_version(self, connection: Connection) -> None:
        owner, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != APPLICATION_ID and tables:
            problem = "the file is another program's database"
            raise StorageError(self.path, problem, "choose another --data-dir")
        if version > (known := len(self._migrations)):
            problem = f"its version, {version}, is newer than this program's, {known}"
            raise StorageError(self.path, problem, "upgrade systemone")

    def flush(self) -> None:
        """Syncs the write-ahead log, so that what is committed survives a power cut."""
        with contextlib.suppress(OSError), open(f"{self.path}-wal", "rb") as log:
            os.fsync(log)


def in_memory(migrations: Migrations = MIGRATIONS) -> Connection:
    connection = _connect(":memory:")
    _migrate(connection, migrations)
    return connection


@contextlib.contextmanager
def revising(connection: Connection) -> Iterator[None]:
    """A transaction on keys or accounts. The new revision makes running servers reload them."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield
        connection.execute("UPDATE counters SET revision = revision + 1")


def _connect(uri: str) -> Connection:
    connection = sqlite3.connect(
        uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA secure_delete = ON")  # deleted states and replies are overwritten
    return connection


def _enable_wal(connection: Connection) -> None:
    """Write-ahead logging. When two programs switch at once, SQLite refuses one without waiting."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")


def _migrate(connection: Connection, migrations: Migrations) -> None:
    def pending() -> Migrations:
        return migrations[connection.execute("PRAGMA user_version").fetchone()[0] :]

    if not pending():
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Asked again, because another program may have had the lock first.
        for migration in pending():
            for statement in migration:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {len(migrations)}")
