"""What is kept under an Idempotency-Key: that the request was paid for, and its reply.

A reply may quote its state, so it is encrypted with a secret that is made from the request. A
repeat brings that request again; the database and its copies hold only another hash of it.
"""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from msgspec import Struct, structs
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from systemone.protocol.errors import SystemOneError
from systemone.service.storage.bulk import find_rows, insert_rows
from systemone.service.storage.tables import HAS_REPLY, receipts, reply_totals

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

REPLAY_SECONDS = 86_400
# Roughly what a stored reply takes besides its body.
REPLY_OVERHEAD = 400
EVICTION_ROWS = 64
# In one statement.
MAX_IDS = 10_000
# The account of every request while keys are off.
ANONYMOUS = 0

# An account, and an Idempotency-Key.
ReplayKey: TypeAlias = tuple[int, str]

TOTALS = select(reply_totals)
OLDEST_REPLIES = (
    select(receipts.c.id, receipts.c.size)
    .where(
        receipts.c.account == bindparam("account"), receipts.c.id > bindparam("after"), HAS_REPLY
    )
    .order_by(receipts.c.id)
    .limit(EVICTION_ROWS)
)
CHOSEN = receipts.c.id.in_(bindparam("ids", expanding=True))
DELETE = receipts.delete().where(CHOSEN)
DROP_REPLIES = receipts.update().where(CHOSEN).values(size=0, nonce=None, body=None)


class Reply(Struct):
    request_id: str
    body: bytes
    charge: int = 0
    replayed: bool = False


class RequestHashes(Struct, frozen=True):
    # Tells a repeat from another request.
    digest: bytes
    secret: bytes

    @classmethod
    def of(cls, request: bytes) -> "RequestHashes":
        digest = (hashed := hashlib.sha256(request)).digest()
        hashed.update(b"the secret of its reply")
        return cls(digest, hashed.digest())


class Receipt(Struct):
    digest: bytes
    time: float
    request_id: str | None = None
    size: int = 0
    nonce: bytes | None = None
    # None: it was evicted, too large, or left out of a backup.
    body: bytes | None = None

    def reply(self, hashes: RequestHashes) -> Reply | None:
        if (body := self.body) is None or self.request_id is None:
            return None
        if self.nonce is not None:
            body = _cipher()(hashes.secret).decrypt(self.nonce, body, None)
        return Reply(self.request_id, body, replayed=True)


FIELDS = " ".join(Receipt.__struct_fields__)


def idempotency_conflict() -> SystemOneError:
    message = "Idempotency-Key: was used for another request; give each request a key of its own"
    return SystemOneError("IDEMPOTENCY_CONFLICT", message)


class Receipts:
    """Those of one batch of requests: read in one statement, changed in memory, and then saved."""

    def __init__(self, connection: Connection, keys: Collection[ReplayKey], max_bytes: int) -> None:
        self._connection, self._max_bytes = connection, max_bytes
        names = "account idempotency_key"
        rows = find_rows(connection, receipts, f"id {names} {FIELDS}", names, list(keys))
        self._read = {(account, key): (id, Receipt(*rest)) for id, account, key, *rest in rows}
        self._new: dict[ReplayKey, Receipt] = {}

    def find(self, key: ReplayKey, hashes: RequestHashes, now: float) -> Receipt | None:
        receipt = self._new.get(key) or (self._read[key][1] if key in self._read else None)
        if receipt is None or receipt.time <= now - REPLAY_SECONDS:
            return None
        if receipt.digest != hashes.digest:
            raise idempotency_conflict()
        return receipt

    def store(self, key: ReplayKey, hashes: RequestHashes, reply: Reply, paid_at: float) -> None:
        if (size := len(reply.body) + REPLY_OVERHEAD) <= self._max_bytes:
            body = _cipher()(hashes.secret).encrypt(nonce := os.urandom(12), reply.body, None)
            self._new[key] = Receipt(hashes.digest, paid_at, reply.request_id, size, nonce, body)
        elif key[0] != ANONYMOUS:
            self._new[key] = Receipt(hashes.digest, paid_at)

    def save(self) -> None:
        if not self._new:
            return
        connection = self._connection
        totals: Counter[int] = Counter({it.account: it.bytes for it in connection.execute(TOTALS)})
        before, replaced = totals.copy(), []
        for key, receipt in self._new.items():
            totals[key[0]] += receipt.size
            if earlier := self._read.get(key):
                replaced.append(earlier[0])
                totals[key[0]] -= earlier[1].size
        if replaced:
            connection.execute(DELETE, {"ids": replaced})
        rows = [(*key, *structs.astuple(receipt)) for key, receipt in self._new.items()]
        insert_rows(connection, receipts, f"account idempotency_key {FIELDS}", rows)
        self._evict(totals)
        changed = [it for it in totals.items() if it[1] != before[it[0]]]
        insert_rows(connection, reply_totals, "account bytes", changed, "replace")

    def _evict(self, totals: Counter[int]) -> None:
        """Drops the oldest replies of the account with the most bytes; in a tie, of one storing."""
        storing = {account for account, _ in self._new}
        oldest: dict[int, deque[tuple[int, int]]] = {}
        evicted: dict[int, list[int]] = {}
        while totals.total() > self._max_bytes:
            account = max(totals, key=lambda it: (totals[it], it in storing, -it))
            ids = evicted.setdefault(account, [])
            if not oldest.get(account):
                values = {"account": account, "after": ids[-1] if ids else 0}
                oldest[account] = deque(self._connection.execute(OLDEST_REPLIES, values).all())
            id, size = oldest[account].popleft()
            ids.append(id)
            totals[account] -= size
        for account, ids in evicted.items():
            # An account's receipt stays, so that a retry runs again but is not charged again.
            statement = DELETE if account == ANONYMOUS else DROP_REPLIES
            for start in range(0, len(ids), MAX_IDS):
                self._connection.execute(statement, {"ids": ids[start : start + MAX_IDS]})


def delete_receipts(connection: Connection, chosen: ColumnElement[bool]) -> None:
    """Within the caller's transaction."""
    sizes = select(receipts.c.account, -func.sum(receipts.c.size)).where(chosen)
    freed = [(it, int(size)) for it, size in connection.execute(sizes.group_by(receipts.c.account))]
    connection.execute(receipts.delete().where(chosen))
    insert_rows(connection, reply_totals, "account bytes", freed, "add")


@cache
def _cipher() -> type["AESGCM"]:
    """Imported late, since most servers without keys store no reply."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM
