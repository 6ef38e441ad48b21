"""Opens and migrates a database, runs its transactions, and says what is wrong with it.

A query outside `reading` is a transaction of its own. Every change is made inside `writing`, which
admits one writer to a schema at a time, among all programs, so it needs no other lock.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from systemone.protocol.errors import SetupError, SystemOneError
from systemone.service.storage.tables import Schema

DISK_REMEDY = "check that this user can write there, and that the disk is not full"


class StorageError(SetupError):
    def __init__(
        self, place: object, problem: str, remedy: str, *, unreachable: str | None = None
    ) -> None:
        """`unreachable` is for a client, where any statement would now wait or fail as well."""
        super().__init__(f"{place}: {problem}; {remedy}")
        self.problem = unreachable or problem
        self.unreachable = unreachable is not None

    def for_client(self) -> SystemOneError:
        """The error for an HTTP client, which leaves out the server's paths and hosts."""
        message = (
            f"the server cannot use its database ({self.problem}); retry later, or tell its owner"
        )
        return SystemOneError("OVERLOADED", message, retry_after=2)


class Database(ABC):
    """One schema's tables, which need not exist yet. Nothing is opened until a method is called."""

    # For messages. It has no password.
    name: str
    # None: it is not in a data folder.
    path: Path | None = None

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @property
    def place(self) -> str:
        """Where a command looked, as its flags or settings say it."""
        return str(self.path.parent) if self.path else self.name

    def exists(self) -> bool:
        return True

    def connect(self, *, create: bool = False) -> Connection:
        """Without `create`, a missing file is an error."""
        with self.errors():
            connection = self._open(create)
            connection.info["database"] = self
            try:
                version = self.check_version(connection)
                self._configure(connection)
                if version < self.schema.version:
                    self._migrate(connection)
            except BaseException:
                disconnect(connection)
                raise
        return connection

    @contextlib.contextmanager
    def opened(self, *, create: bool = False) -> Iterator[Connection]:
        """A connection for one job."""
        connection = self.connect(create=create)
        try:
            with self.errors():
                yield connection
        finally:
            disconnect(connection)

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Turns an error of the database, its disk or its network into a `StorageError`."""
        try:
            yield
        except DBAPIError as error:
            if described := self._describe(error):
                raise described from error.orig
            raise
        except OSError as error:
            raise StorageError(self.name, str(error.strerror).lower(), DISK_REMEDY) from error

    def check_version(self, connection: Connection) -> int:
        """0 if there are no tables yet."""
        if (version := self._read_version(connection)) > (known := self.schema.version):
            problem = f"its version, {version}, is newer than this program's, {known}"
            raise StorageError(self.name, problem, "upgrade systemone")
        return version

    def used_bytes(self, connection: Connection) -> int:
        """What its rows take on disk. 0 where the database does not know it after a deletion."""
        return 0

    def erase_deleted(self, connection: Connection) -> None:  # noqa: B027
        """Overwrites the last copies of deleted rows, where the database can."""

    def commit_lazily(self, connection: Connection) -> None:  # noqa: B027
        """Lets commits survive the process at once, but a power cut only after `flush`."""

    def flush(self) -> None:  # noqa: B027
        """Blocks until the lazy commits are on disk."""

    def _migrate(self, connection: Connection) -> None:
        with writing(connection):
            # Asked again, because another program may have had the lock first.
            if not (version := self.check_version(connection)):
                self.schema.tables.create_all(connection, checkfirst=False)
            elif pending := self.schema.migrations[version - 1 :]:
                from alembic.migration import MigrationContext
                from alembic.operations import Operations

                operations = Operations(MigrationContext.configure(connection))
                for migration in pending:
                    migration(operations)
            self._write_version(connection)

    @abstractmethod
    def begin_reading(self, connection: Connection) -> AbstractContextManager[None]: ...

    @abstractmethod
    def begin_writing(self, connection: Connection) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _open(self, create: bool) -> Connection: ...

    @abstractmethod
    def _configure(self, connection: Connection) -> None: ...

    @abstractmethod
    def _read_version(self, connection: Connection) -> int: ...

    @abstractmethod
    def _write_version(self, connection: Connection) -> None: ...

    @abstractmethod
    def _describe(self, error: DBAPIError) -> StorageError | None:
        """None for a bug of ours."""


def database_of(connection: Connection) -> Database:
    database: Database = connection.info["database"]
    return database


def reading(connection: Connection) -> AbstractContextManager[None]:
    """Its statements all see the database as it was at the first."""
    return database_of(connection).begin_reading(connection)


def writing(connection: Connection) -> AbstractContextManager[None]:
    """All or nothing."""
    return database_of(connection).begin_writing(connection)


@contextlib.contextmanager
def transaction(connection: Connection, begin: str) -> Iterator[None]:
    try:
        connection.exec_driver_sql(begin)
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        # The failure may have ended the transaction, or the connection.
        with contextlib.suppress(SQLAlchemyError):
            connection.exec_driver_sql("ROLLBACK")
        raise


def disconnect(connection: Connection) -> None:
    with contextlib.suppress(SQLAlchemyError):
        connection.close()
