"""Accounts, their API keys, and their sign-ins to the console.

A key is its id and then a secret; only a hash of the whole is stored.
"""

import contextlib
import hashlib
import os
import time
import unicodedata
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex

from msgspec import UNSET, Struct, UnsetType
from sqlalchemy import Connection, func, select

from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.protocol.messages import suggest
from systemone.service.storage.database import database_of, writing
from systemone.service.storage.tables import accounts, counters, keys, sessions

MAX_NAME_LENGTH = 64
KEY_PREFIX = "so_"
ID_BYTES = 6
ID_LENGTH = len(KEY_PREFIX) + 2 * ID_BYTES
# Beside the database, and in no backup, so that it is still there after a restore.
REVOKED_FILE = "revoked-keys.txt"
SESSION_SECONDS = 7 * 86_400
MAX_SESSIONS_PER_KEY = 50

LIVE = keys.c.revoked.is_(None)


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


class Key(Struct):
    id: str
    account: str
    name: str
    created: datetime
    revoked: datetime | None
    # The key that was signed in to the console. None: it came from the command line.
    made_by: str | None


class Caller(Struct, frozen=True):
    """A live key, and its account."""

    key: str
    account: int
    metered: bool
    rate: int | None
    cache_salt: str
    reviewer: bool = False


@contextlib.contextmanager
def revising(connection: Connection) -> Iterator[None]:
    """A transaction on keys or accounts. The new revision makes running servers reload them."""
    with writing(connection):
        yield
        connection.execute(counters.update().values(revision=counters.c.revision + 1))


def list_accounts(connection: Connection, only: int | None = None) -> list[Account]:
    live = select(func.count()).where(keys.c.account == accounts.c.id, LIVE).scalar_subquery()
    query = select(accounts, live.label("live"))
    if only is not None:
        query = query.where(accounts.c.id == only)
    rows = connection.execute(query.order_by(func.lower(accounts.c.name)))
    return [
        Account(it.name, it.credits, it.rate, it.live, to_datetime(it.created), it.reviewer)
        for it in rows
    ]


def find_account(connection: Connection, name: str) -> int:
    if (account := _account_named(connection, name := clean_name("account", name))) is not None:
        return account
    names = [account.name for account in list_accounts(connection)]
    remedy = suggest(name, names) if names else "there are none yet"
    raise SystemOneError("NOT_FOUND", f"no account is named `{name}`; {remedy}")


def set_account(
    connection: Connection,
    name: str,
    *,
    credits: int | UnsetType | None = UNSET,
    rate: int | UnsetType | None = UNSET,
    reviewer: bool | UnsetType = UNSET,
) -> tuple[int, bool]:
    """Replaces the values that are given. Returns its id, and whether it had to be made."""
    if not (name := clean_name("account", name)):
        raise invalid("account", "is empty; give it a name")
    given = {"credits": credits, "rate": rate, "reviewer": reviewer}
    values = {column: value for column, value in given.items() if value is not UNSET}
    with revising(connection):
        if (account := _account_named(connection, name)) is None:
            account = (connection.scalar(func.max(accounts.c.id)) or 0) + 1
            new = {"id": account, "name": name, "cache_salt": token_hex(16), "created": time.time()}
            connection.execute(accounts.insert(), new | values)
            return account, True
        if values:
            connection.execute(accounts.update().where(accounts.c.id == account).values(values))
    return account, False


def _account_named(connection: Connection, name: str) -> int | None:
    """Both databases fold only the case of ASCII, as bytes do."""
    same = func.lower(accounts.c.name) == name.encode().lower().decode()
    account: int | None = connection.scalar(select(accounts.c.id).where(same))
    return account


def create_key(
    connection: Connection,
    account: int,
    name: str = "",
    *,
    made_by: str | None = None,
    max_keys: int | None = None,
) -> str:
    """The key itself, which nothing can show again. `max_keys` bounds the account's live keys."""
    name = clean_name("name", name)
    id = KEY_PREFIX + token_hex(ID_BYTES)
    key = f"{id}_{token_hex(24)}"
    with revising(connection):
        live = connection.scalars(select(keys.c.id).where(keys.c.account == account, LIVE)).all()
        if made_by is not None and made_by not in live:
            raise SystemOneError("UNAUTHORIZED", "the key that you signed in with is revoked")
        if max_keys is not None and len(live) >= max_keys:
            raise invalid("name", f"the account already has {max_keys} keys; revoke one first")
        row = {"id": id, "account": account, "name": name, "hash": hash_secret(key)}
        connection.execute(keys.insert(), row | {"created": time.time(), "made_by": made_by})
    return key


def list_keys(connection: Connection, account: int | None = None) -> list[Key]:
    query = select(keys.c.id, accounts.c.name, *keys.c["name", "created", "revoked", "made_by"])
    if account is not None:
        query = query.where(keys.c.account == account)
    rows = connection.execute(query.join_from(keys, accounts).order_by(keys.c.created))
    return [
        Key(id, owner, name, to_datetime(created), revoked and to_datetime(revoked), made_by)
        for id, owner, name, created, revoked, made_by in rows
    ]


def live_callers(connection: Connection) -> dict[bytes, Caller]:
    """By the hash of the key."""
    metered = accounts.c.credits.is_not(None)
    query = select(
        *keys.c["hash", "id", "account"], metered, *accounts.c["rate", "cache_salt", "reviewer"]
    )
    rows = connection.execute(query.join_from(keys, accounts).where(LIVE))
    return {hash_: Caller(*caller) for hash_, *caller in rows}


def revoke_key(
    connection: Connection,
    key: str,
    account: int | None = None,
    *,
    spared: Collection[str] = (),
    only: bool = False,
) -> list[str]:
    """Revokes a key or an id, and unless `only`, the keys that were made with it, or with those.

    The `spared` among those stay, so that a new key can replace the one that made it. With
    `account`, others' keys do not exist. Returns its id, and those of the others that were live.
    """
    id = ascii(key.strip()[:ID_LENGTH])[1:-1]
    with revising(connection):
        known = {it.id: it for it in list_keys(connection, account)}
        if id not in known:
            raise SystemOneError("NOT_FOUND", f"no key has the id `{id}`; see the list of keys")
        made: dict[str | None, list[str]] = {}
        for it in known.values():
            if not only and it.id not in spared:
                made.setdefault(it.made_by, []).append(it.id)
        family = [id]
        for maker in family:
            family += made.get(maker, [])
        ended = [it for it in family if it == id or not known[it].revoked]
        end_keys(connection, ended)
    keep_revocations(connection)
    return ended


def revoked_keys(connection: Connection) -> set[str]:
    return set(connection.scalars(select(keys.c.id).where(~LIVE)))


def end_keys(connection: Connection, ids: Collection[str]) -> None:
    """Within the caller's transaction."""
    now = time.time()
    live = set(connection.scalars(select(keys.c.id).where(LIVE))).intersection(ids)
    connection.execute(keys.update().where(keys.c.id.in_(live)).values(revoked=now))
    connection.execute(sessions.delete().where(sessions.c.key.in_(live)))


def keep_revocations(connection: Connection) -> None:
    """Revokes again the keys that an older copy of the file brought back, and lists new ones."""
    if (path := database_of(connection).path) is None:
        return
    listed = listed_revocations(path.parent)
    if revived := listed.intersection(connection.scalars(select(keys.c.id).where(LIVE))):
        with revising(connection):
            end_keys(connection, revived)
    # The revocation itself stands without it, and the next call tries again.
    with contextlib.suppress(OSError):
        if unlisted := revoked_keys(connection) - listed:
            (file := path.with_name(REVOKED_FILE)).touch(0o600)
            with file.open("a") as stream:
                stream.write("".join(f"\n{id}" for id in sorted(unlisted)))
                stream.flush()
                os.fsync(stream)
            os.chown(file, path.stat().st_uid, path.stat().st_gid)  # the command may be root's


def listed_revocations(folder: Path) -> set[str]:
    with contextlib.suppress(FileNotFoundError):
        return set((folder / REVOKED_FILE).read_text(errors="replace").split())
    return set()


def start_session(connection: Connection, key_id: str) -> str:
    """The token for the cookie. A sign-in belongs to a key, and ends with it."""
    token, now = token_hex(24), time.time()
    own = select(sessions.c.hash).where(sessions.c.key == key_id)
    oldest = own.order_by(sessions.c.expires.desc()).offset(MAX_SESSIONS_PER_KEY)
    with writing(connection):
        row = {"hash": hash_secret(token), "key": key_id, "expires": now + SESSION_SECONDS}
        connection.execute(sessions.insert(), row)
        ended = (sessions.c.expires <= now) | sessions.c.hash.in_(oldest)
        connection.execute(sessions.delete().where(ended))
    return token


def key_of_session(connection: Connection, token: str) -> str | None:
    own = select(sessions.c.key).where(sessions.c.hash == hash_secret(token))
    key: str | None = connection.scalar(own.where(sessions.c.expires > time.time()))
    return key


def end_session(connection: Connection, token: str) -> None:
    with writing(connection):
        connection.execute(sessions.delete().where(sessions.c.hash == hash_secret(token)))


def hash_secret(secret: str) -> bytes:
    """A secret of 192 random bits cannot be guessed, so it needs no slow hash and no salt."""
    return hashlib.sha256(secret.encode()).digest()


def clean_name(place: str, name: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    if len(name) > MAX_NAME_LENGTH:
        raise invalid(place, f"has {len(name)} characters; use at most {MAX_NAME_LENGTH}")
    if not name.isprintable():
        raise invalid(place, f"{shorten(name)!a} has a character that does not print; remove it")
    return name


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
