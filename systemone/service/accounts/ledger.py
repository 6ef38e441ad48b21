"""The rules of credits and replays: reserve, then settle or release.

A reservation lives in this process's memory and nowhere else. So a server that dies leaves none
behind, and one that starts has nothing to clean up. The database alone decides what is spent: a
charge that exceeds the balance fails, whichever server it comes from.
"""

import sqlite3
from collections import Counter

from msgspec import Struct

from systemone.config.settings import AccountSettings
from systemone.protocol.errors import SystemOneError

DAY = 86_400
REPLAY_SECONDS = DAY
# Roughly what a stored reply takes besides its body.
REPLY_OVERHEAD = 400
MAX_PRUNED_ROWS = 5_000
PROBE_BYTES = 64 * 1024
# The account of every request while keys are off.
ANONYMOUS = 0


class Attempt(Struct, kw_only=True):
    """One attempt at a request: who pays for it, and how much."""

    account: int
    key: str
    request_id: str
    route: str
    # Unknown for a request that was refused before it was parsed.
    model: str = ""
    questions: int = 0
    price: int = 0
    idempotency_key: str | None = None
    # Of the route and the decoded request.
    digest: bytes = b""
    # The credits that are reserved for it.
    held: int = 0
    # Whether it has a row in `requests`.
    recorded: bool = False


class Reply(Struct):
    request_id: str
    body: bytes
    charge: int = 0
    replayed: bool = False


class _Receipt(Struct):
    """Records that the request with an Idempotency-Key has been paid for."""

    id: int
    # None: evicted.
    reply: Reply | None


def idempotency_conflict() -> SystemOneError:
    message = "Idempotency-Key: was used for another request; give each request a key of its own"
    return SystemOneError("IDEMPOTENCY_CONFLICT", message)


class Ledger:
    """For one thread. Nothing that it writes counts until `commit`."""

    def __init__(self, connection: sqlite3.Connection, settings: AccountSettings) -> None:
        self._connection = connection
        self._sql = connection.execute
        self._settings = settings
        self._held: Counter[int] = Counter()

    def reserve(self, attempt: Attempt, now: float) -> Reply | None:
        """Hold the price, or return the reply that this request has had already."""
        if receipt := self._receipt(attempt, now):
            return receipt.reply
        if (free := self._free(attempt.account)) is not None:
            if attempt.price > free:
                raise _insufficient(attempt.price, free)
            attempt.held = attempt.price
            self._held[attempt.account] += attempt.price
        return None

    def release(self, attempt: Attempt) -> None:
        self._held[attempt.account] -= attempt.held
        attempt.held = 0

    def settle(self, attempt: Attempt, body: bytes, tokens: int, ms: float, now: float) -> Reply:
        """Charge for an answer, and store it if it may be asked for again."""
        self.release(attempt)
        self._begin()
        receipt = self._receipt(attempt, now)
        if receipt and receipt.reply:  # another server was first
            return receipt.reply
        charge = 0 if receipt else attempt.price
        try:
            self._record(attempt, "OK", tokens, charge, ms, now)
        except sqlite3.IntegrityError as error:
            # Another server has spent the balance meanwhile, or the owner has lowered it.
            raise _insufficient(charge, self._free(attempt.account) or 0) from error
        if attempt.idempotency_key is not None:
            self._store(attempt, receipt, body, now)
        return Reply(attempt.request_id, body, charge)

    def fail(self, attempt: Attempt, code: str, ms: float, now: float) -> None:
        self.release(attempt)
        self._begin()
        self._record(attempt, code, 0, 0, ms, now)

    def prune(self, now: float) -> None:
        """Deletes expired rows, in batches small enough that requests do not wait long."""
        ages = {"receipts": REPLAY_SECONDS, "requests": self._settings.history_days * DAY}
        for table, age in ages.items():
            oldest = self._sql(f"SELECT id, time FROM {table} ORDER BY id LIMIT 1").fetchone()
            if oldest and oldest[1] <= now - age:
                self._begin()
                self._sql(
                    f"DELETE FROM {table} WHERE id < ? AND time <= ?",
                    [oldest[0] + MAX_PRUNED_ROWS, now - age],
                )

    def probe(self) -> None:
        """Commits more than a request usually writes, and frees it. Raises if there is no room."""
        self._sql("INSERT INTO write_probe VALUES (zeroblob(?))", [PROBE_BYTES])
        self.commit()
        self._sql("DELETE FROM write_probe")

    def commit(self) -> None:
        self._connection.commit()

    def rollback(self) -> None:
        self._connection.rollback()

    def close(self) -> None:
        self._connection.close()

    def _begin(self) -> None:
        if not self._connection.in_transaction:
            self._sql("BEGIN IMMEDIATE")

    def _free(self, account: int) -> int | None:
        rows = self._sql("SELECT credits FROM accounts WHERE id = ?", [account]).fetchall()
        return None if not rows or rows[0][0] is None else max(0, rows[0][0] - self._held[account])

    def _receipt(self, attempt: Attempt, now: float) -> _Receipt | None:
        if attempt.idempotency_key is None:
            return None
        rows = self._sql(
            """SELECT receipts.id, digest, request_id, body
            FROM receipts LEFT JOIN replies ON receipt = receipts.id
            WHERE receipts.account = ? AND idempotency_key = ? AND time > ?""",
            [attempt.account, attempt.idempotency_key, now - REPLAY_SECONDS],
        ).fetchall()
        if not rows:
            return None
        [(row, digest, request_id, body)] = rows
        if digest != attempt.digest:
            raise idempotency_conflict()
        return _Receipt(row, None if body is None else Reply(request_id, body, replayed=True))

    def _record(
        self, attempt: Attempt, code: str, tokens: int, charge: int, ms: float, now: float
    ) -> None:
        """The `charge` trigger takes the credits and adds to the day's totals."""
        if attempt.account != ANONYMOUS:
            who = (
                attempt.account,
                now,
                attempt.request_id,
                attempt.key,
                attempt.route,
                attempt.model,
            )
            self._sql(
                """INSERT INTO requests (account, time, request_id, key, route, model, code,
                questions, input_tokens, credits, latency_ms) VALUES (?,?,?,?,?,?,?,?,?,?,?)""",
                (*who, code, attempt.questions, tokens, charge, round(ms, 1)),
            )
            attempt.recorded = True

    def _store(self, attempt: Attempt, receipt: _Receipt | None, body: bytes, now: float) -> None:
        size, limit = len(body) + REPLY_OVERHEAD, self._settings.max_replay_bytes
        if size > limit and attempt.account == ANONYMOUS:
            return
        row = receipt.id if receipt else self._issue_receipt(attempt, now)
        if size > limit:
            return
        self._sql(
            "INSERT INTO replies (receipt, account, request_id, size, body) VALUES (?, ?, ?, ?, ?)",
            [row, attempt.account, attempt.request_id, size, body],
        )
        while self._sql("SELECT reply_bytes FROM counters").fetchone()[0] > limit:
            self._evict(attempt.account)

    def _evict(self, storing: int) -> None:
        """Drops the oldest reply of the account with the most bytes; in a tie, of `storing`."""
        account, receipt = self._sql(
            """SELECT account, receipt FROM replies WHERE account = (
                SELECT account FROM reply_totals ORDER BY bytes DESC, account != ?, account LIMIT 1
            ) ORDER BY id LIMIT 1""",
            [storing],
        ).fetchone()
        if account == ANONYMOUS:
            self._sql("DELETE FROM receipts WHERE id = ?", [receipt])
        else:  # the receipt stays, so that a retry runs again but is not charged again
            self._sql("DELETE FROM replies WHERE receipt = ?", [receipt])

    def _issue_receipt(self, attempt: Attempt, now: float) -> int | None:
        """In place of an expired one, if that has not been pruned yet."""
        return self._sql(
            "REPLACE INTO receipts (account, idempotency_key, digest, time) VALUES (?, ?, ?, ?)",
            [attempt.account, attempt.idempotency_key, attempt.digest, now],
        ).lastrowid


def _insufficient(price: int, free: int) -> SystemOneError:
    return SystemOneError(
        "INSUFFICIENT_CREDITS",
        f"credits: this request costs {price:,} and the account has {free:,} to spend; "
        "ask the server's owner for more",
        detail={"required": price, "available": free},
    )
