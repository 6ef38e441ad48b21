"""Copies a server's data: to a backup, back from one, and from a data folder to PostgreSQL."""

import contextlib
import logging
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from sqlalchemy import Connection, Select, Table, func, select

from systemone.config.atomic import replacing, write_errors
from systemone.config.loading import data_folder
from systemone.config.settings import Settings
from systemone.protocol.errors import SetupError
from systemone.service.accounts import registry
from systemone.service.accounts.replays import ANONYMOUS, delete_receipts
from systemone.service.feedback.retention import recount
from systemone.service.storage import tables
from systemone.service.storage.backends import SqliteDatabase, find_database
from systemone.service.storage.bulk import insert_rows, stream_rows
from systemone.service.storage.database import Database, reading, writing
from systemone.service.storage.tables import ACCOUNTS, DECISIONS, KEYLESS_REPLAYS, Schema

log = logging.getLogger(__name__)

Query: TypeAlias = Select[*tuple[Any, ...]]

# They are about running servers.
NOT_COPIED = {tables.counters, tables.admissions, tables.write_probe}
COUNTED = (tables.accounts, tables.keys, tables.requests, tables.decisions, tables.labels)


def backup_files(backup: Path, *, is_folder: bool = False) -> dict[Schema, Path]:
    """A folder is laid out as a data folder. A file has the accounts, and another beside it."""
    if is_folder or os.path.isdir(backup):
        return {it: backup / it.file for it in (ACCOUNTS, DECISIONS)}
    return {ACCOUNTS: backup, DECISIONS: backup.with_stem(f"{backup.stem}-decisions")}


def back_up(settings: Settings, files: dict[Schema, Path], *, replace: bool = False) -> None:
    """The files appear whole or not at all."""
    sources = {schema: find_database(settings, schema) for schema in files}
    if not any(it.exists() for it in sources.values()):
        raise SetupError(f"{sources[ACCOUNTS].place}: there is no database yet; check --data-dir")
    for target in files.values():
        if any(_is_part_of(it, target) for it in sources.values()):
            raise SetupError(f"{target}: is the database itself; choose another file")
        if os.path.exists(target) and not replace:
            raise SetupError(
                f"{target}: exists; choose another file, or pass --force to replace it"
            )
    with contextlib.ExitStack() as together:
        for schema, target in files.items():
            with sources[schema].opened() as source:
                if schema is ACCOUNTS:
                    registry.keep_revocations(source)
                with write_errors(target):
                    target.parent.mkdir(parents=True, exist_ok=True)
                temporary = together.enter_context(replacing(target, mode=0o600))
                with SqliteDatabase(temporary, schema, name=str(target)).opened() as copy:
                    # One file that is readable anywhere, and no second copy of it in a log.
                    copy.exec_driver_sql("PRAGMA journal_mode = DELETE").close()
                    with writing(copy):
                        _copy(source, copy, schema, _backed_up)


def restore(
    settings: Settings, backup: Path, *, replace: bool = False
) -> tuple[str, dict[str, int]]:
    """From a backup or a data folder, which stays as it is. Returns where to, and row counts."""
    files = backup_files(backup) | {KEYLESS_REPLAYS: backup / KEYLESS_REPLAYS.file}
    files = {schema: path for schema, path in files.items() if os.path.exists(path)}
    if not files or not os.path.exists(backup):
        raise SetupError(f"{backup}: is neither a backup nor a data folder; check the path")
    targets = {schema: find_database(settings, schema) for schema in files}
    own = [it for schema, it in targets.items() if schema is not KEYLESS_REPLAYS]
    for schema, target in targets.items():
        if _is_part_of(target, files[schema]):
            raise SetupError(f"{files[schema]}: is the database itself; set `database_url` first")
    for target in () if replace else own:
        if _has_rows(target, target.schema.tables.tables[name := target.schema.name]):
            if all(it.exists() for it in own):
                raise SetupError(
                    f"{target.place}: has {name} already; pass --force to replace them"
                )
            # The other file was lost. This one has what has happened since the backup.
            log.warning("%s stays as it is; pass --force to replace it too", target.name)
            del files[target.schema]
    counts: dict[str, int] = {}
    with contextlib.ExitStack() as stack:
        sources = {it: stack.enter_context(_snapshot(path, it)) for it, path in files.items()}
        for schema, source in sources.items():
            with targets[schema].opened(create=True) as connection:
                RESTORERS[schema](source, connection)
                if schema is not KEYLESS_REPLAYS:
                    counted = [it for it in COUNTED if it.metadata is schema.tables]
                    counts |= {it.name: _count(connection, it) for it in counted}
    return next(iter(targets.values())).place, counts


def check_moved(settings: Settings) -> None:
    """Raises if `database_url` would turn the data folder's keys off, or lift its alarms."""
    folder = data_folder(settings)
    for schema, table, rows, noun in (
        (ACCOUNTS, tables.keys, "keys", "keys"),
        (DECISIONS, tables.heads, "heads WHERE alarm IS NOT NULL", "alarms"),
    ):
        path, target = folder / schema.file, find_database(settings, schema)
        if target.path or not os.path.exists(path) or _has_rows(target, table):
            continue
        remedy = f"move them with `systemone restore {folder}`, or give another --data-dir"
        try:  # past the storage layer, which would migrate the file
            with contextlib.closing(sqlite3.connect(path)) as file:
                if file.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchall():
                    raise SetupError(f"{path}: has {noun}, which {target.name} lacks; {remedy}")
        except sqlite3.Error as error:
            raise SetupError(f"{path}: may have {noun} ({error}); {remedy}") from error


def _restore_accounts(source: Connection, target: Connection) -> None:
    """A key that was revoked here since the backup stays revoked, and keys stay on."""
    with registry.revising(target):
        if _count(target, tables.keys) and not _count(source, tables.keys):
            log.warning("The backup has no keys, so the accounts stay as they are")
            return
        revoked = registry.revoked_keys(target)
        _copy(source, target, ACCOUNTS, _whole)
        registry.end_keys(target, revoked)
    registry.keep_revocations(target)


def _restore_decisions(source: Connection, target: Connection) -> None:
    """An alarm that was raised here since the backup stays, with the audit that raised it."""
    heads, outcomes = tables.heads, tables.outcomes
    alarmed = select(heads).where(heads.c.alarm.is_not(None))
    audited = select(outcomes).where(outcomes.c.head.in_(alarmed.with_only_columns(heads.c.digest)))
    with writing(target):
        kept = {heads: target.execute(alarmed).all(), outcomes: target.execute(audited).all()}
        _copy(source, target, DECISIONS, _whole)
        target.execute(
            outcomes.delete().where(outcomes.c.head.in_(it.digest for it in kept[heads]))
        )
        for table, rows in kept.items():
            names = " ".join(table.c.keys())
            insert_rows(target, table, names, [tuple(it) for it in rows], "replace")


def _restore_keyless_replays(source: Connection, target: Connection) -> None:
    """In PostgreSQL they join the accounts' replies."""
    with writing(target):
        delete_receipts(target, tables.receipts.c.account == ANONYMOUS)
        _copy_rows(source, target, tables.receipts, _whole(tables.receipts))
        totals = [tuple(it) for it in source.execute(select(tables.reply_totals))]
        insert_rows(target, tables.reply_totals, "account bytes", totals, "add")


RESTORERS = {
    ACCOUNTS: _restore_accounts,
    DECISIONS: _restore_decisions,
    KEYLESS_REPLAYS: _restore_keyless_replays,
}


def _whole(table: Table) -> Query:
    """Rows that the database numbers are numbered anew, in their order."""
    numbered = [it for it in table.c if it.autoincrement is True]
    return select(*(it for it in table.c if it.autoincrement is not True)).order_by(*numbered)


def _backed_up(table: Table) -> Query | None:
    """No reply, no sign-in, and no decision that would outlive its retention there."""
    query = _whole(table)
    if table is tables.sessions or table is tables.reply_totals:
        return None
    if table is tables.receipts:  # so that no retry is charged again
        paid = query.with_only_columns(*table.c["account", "idempotency_key", "digest", "time"])
        return paid.where(table.c.account != ANONYMOUS)
    labelled = select(tables.decisions.c.id).where(tables.decisions.c.labelled)
    if table is tables.decisions:
        return query.where(table.c.labelled)
    if table is tables.question_sets:
        return query.where(
            table.c.id.in_(labelled.with_only_columns(tables.decisions.c.question_set))
        )
    return query.where(table.c.decision.in_(labelled)) if "decision" in table.c else query


def _copy(
    source: Connection, target: Connection, schema: Schema, rows_of: Callable[[Table], Query | None]
) -> None:
    """In place of the target's rows, within the caller's transaction."""
    copied = [it for it in schema.tables.sorted_tables if it not in NOT_COPIED]
    for table in reversed(copied):
        target.execute(table.delete())
    with reading(source):
        for table in copied:
            if (query := rows_of(table)) is not None:
                _copy_rows(source, target, table, query)
    if schema is DECISIONS:
        recount(target)


def _copy_rows(source: Connection, target: Connection, table: Table, query: Query) -> None:
    names = " ".join(query.selected_columns.keys())
    for rows in stream_rows(source, query):
        insert_rows(target, table, names, [tuple(it) for it in rows])


@contextlib.contextmanager
def _snapshot(path: Path, schema: Schema) -> Iterator[Connection]:
    """A copy, so that the file itself is not migrated, and an earlier release can still use it."""
    if not path.stat().st_size:  # SQLite would read it as a database with no rows
        raise SetupError(f"{path}: is empty; choose another backup")
    with tempfile.TemporaryDirectory() as folder:
        copy = SqliteDatabase(Path(folder, schema.file), schema, name=str(path))
        try:
            with (
                contextlib.closing(sqlite3.connect(path)) as original,
                contextlib.closing(sqlite3.connect(Path(folder, schema.file))) as copied,
            ):
                original.backup(copied)
        except sqlite3.Error as error:
            raise SetupError(f"{path}: cannot be copied to {folder}: {error}") from error
        with copy.opened() as connection:
            if schema is ACCOUNTS:
                with writing(connection):
                    registry.end_keys(connection, registry.listed_revocations(path.parent))
            yield connection


def _count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()


def _has_rows(database: Database, table: Table) -> bool:
    with database.opened() as connection:
        return connection.execute(select(table).limit(1)).first() is not None


def _is_part_of(database: Database, file: Path) -> bool:
    own = database.path and os.path.realpath(database.path)
    return own is not None and os.path.realpath(file) in (own, f"{own}-wal", f"{own}-shm")
