"""A consistent copy of the database, taken while servers use it."""

import contextlib
import os
import sqlite3
from pathlib import Path

from systemone.config.atomic import replacing
from systemone.protocol.errors import SetupError
from systemone.service.accounts.database import Database, storage_errors


def back_up(database: Database, target: Path, *, replace: bool = False) -> Path:
    """`target` may be a folder. The copy appears whole or not at all."""
    if not database.exists():
        raise SetupError(f"{database.path}: there is no database yet; check --data-dir")
    if os.path.isdir(target):
        target /= database.path.name
    live = os.path.realpath(database.path)
    if os.path.realpath(target) in (live, f"{live}-wal", f"{live}-shm"):
        raise SetupError(f"{target}: is the database itself; choose another file")
    if os.path.exists(target) and not replace:
        raise SetupError(f"{target}: exists; choose another file, or pass --force to replace it")
    with database.opened() as source, storage_errors(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with (
            replacing(target, mode=0o600) as temporary,
            contextlib.closing(sqlite3.connect(temporary)) as copy,
        ):
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")  # one file, readable anywhere
    return target
