"""API keys. A key is its id and then a secret; only a hash of the whole is stored."""

import hashlib
import time
from datetime import datetime
from secrets import token_hex
from sqlite3 import Connection

from msgspec import Struct

from systemone.protocol.errors import SystemOneError, invalid
from systemone.service.accounts.database import revising
from systemone.service.accounts.registry import clean_name, to_datetime

PREFIX = "so_"
ID_BYTES = 6
ID_LENGTH = len(PREFIX) + 2 * ID_BYTES


class Key(Struct):
    id: str
    account: str
    name: str
    created: datetime
    revoked: datetime | None


def hash_secret(secret: str) -> bytes:
    """A secret of 192 random bits cannot be guessed, so it needs no slow hash and no salt."""
    return hashlib.sha256(secret.encode()).digest()


def create_key(
    connection: Connection, account: int, name: str = "", *, max_keys: int | None = None
) -> str:
    """The key itself, which nothing can show again. `max_keys` bounds the account's live keys."""
    name = clean_name("name", name)
    key_id = PREFIX + token_hex(ID_BYTES)
    key = f"{key_id}_{token_hex(24)}"
    with revising(connection):
        live = "SELECT count(*) FROM keys WHERE account = ? AND revoked IS NULL"
        if max_keys is not None and connection.execute(live, [account]).fetchone()[0] >= max_keys:
            raise invalid("name", f"the account already has {max_keys} keys; revoke one first")
        connection.execute(
            "INSERT INTO keys (id, account, name, hash, created) VALUES (?, ?, ?, ?, ?)",
            [key_id, account, name, hash_secret(key), time.time()],
        )
    return key


def list_keys(connection: Connection, account: int | None = None) -> list[Key]:
    rows = connection.execute(
        """SELECT keys.id, accounts.name, keys.name, keys.created, revoked
        FROM keys JOIN accounts ON accounts.id = account
        WHERE :account IS NULL OR account = :account ORDER BY keys.created""",
        {"account": account},
    )
    return [
        Key(key_id, owner, name, to_datetime(created), revoked and to_datetime(revoked))
        for key_id, owner, name, created, revoked in rows
    ]


def revoke_key(connection: Connection, key: str, account: int | None = None) -> str:
    """Takes a key or its id, and returns the id. With `account`, others' keys do not exist."""
    key_id = ascii(key.strip()[:ID_LENGTH])[1:-1]
    with revising(connection):
        found = connection.execute(
            """UPDATE keys SET revoked = coalesce(revoked, :now)
            WHERE id = :id AND (:account IS NULL OR account = :account)""",
            {"id": key_id, "account": account, "now": time.time()},
        ).rowcount
        if not found:
            raise SystemOneError("NOT_FOUND", f"no key has the id `{key_id}`; see the list of keys")
        connection.execute("DELETE FROM sessions WHERE key = ?", [key_id])
    return key_id
