"""Creates, changes and lists accounts, with their balances and rate limits."""

import time
import unicodedata
from datetime import UTC, datetime
from secrets import token_hex
from sqlite3 import Connection

from msgspec import UNSET, Struct, UnsetType

from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.protocol.messages import suggest
from systemone.service.accounts.database import revising

MAX_NAME_LENGTH = 64


class Account(Struct):
    name: str
    # What remains. None: unmetered.
    credits: int | None
    # Requests a minute. None: unlimited.
    rate: int | None
    # Those that are not revoked.
    keys: int
    created: datetime
    # Whether its labels count in the audit.
    reviewer: bool


def list_accounts(connection: Connection, only: int | None = None) -> list[Account]:
    rows = connection.execute(
        """SELECT accounts.name, credits, rate, count(keys.id), accounts.created, reviewer
        FROM accounts LEFT JOIN keys ON account = accounts.id AND revoked IS NULL
        WHERE :only IS NULL OR accounts.id = :only GROUP BY accounts.id ORDER BY accounts.name""",
        {"only": only},
    )
    return [
        Account(name, credits, rate, keys, to_datetime(made), bool(reviewer))
        for name, credits, rate, keys, made, reviewer in rows
    ]


def find_account(connection: Connection, name: str) -> int:
    name = clean_name("account", name)
    if row := connection.execute("SELECT id FROM accounts WHERE name = ?", [name]).fetchone():
        return int(row[0])
    names = [account.name for account in list_accounts(connection)]
    remedy = suggest(name, names) if names else "there are none yet"
    raise SystemOneError("NOT_FOUND", f"no account is named `{name}`; {remedy}")


def ensure_account(connection: Connection, name: str) -> tuple[int, bool]:
    """Its id, and whether it had to be made."""
    if not (name := clean_name("account", name)):
        raise invalid("account", "is empty; give it a name")
    made = connection.execute(
        "INSERT OR IGNORE INTO accounts (name, cache_salt, created) VALUES (?, ?, ?)",
        [name, token_hex(16), time.time()],
    ).rowcount
    return find_account(connection, name), bool(made)


def set_account(
    connection: Connection,
    name: str,
    *,
    credits: int | UnsetType | None = UNSET,
    rate: int | UnsetType | None = UNSET,
    reviewer: bool | UnsetType = UNSET,
) -> tuple[int, bool]:
    """Replace the values that are given. Returns what `ensure_account` does."""
    with revising(connection):
        account, made = ensure_account(connection, name)
        for column, value in {"credits": credits, "rate": rate, "reviewer": reviewer}.items():
            if value is not UNSET:
                statement = f"UPDATE accounts SET {column} = ? WHERE id = ?"
                connection.execute(statement, [value, account])
    return account, made


def clean_name(place: str, name: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    if len(name) > MAX_NAME_LENGTH:
        raise invalid(place, f"has {len(name)} characters; use at most {MAX_NAME_LENGTH}")
    if not name.isprintable():
        raise invalid(place, f"{shorten(name)!a} has a character that does not print; remove it")
    return name


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
