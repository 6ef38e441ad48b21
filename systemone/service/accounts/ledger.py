"""The rules of credits: reserve, then settle or release.

A reservation lives in this process's memory and nowhere else. So a server that dies leaves none
behind, and one that starts has nothing to clean up. The database alone decides what is spent: a
charge that exceeds the balance fails, whichever server it comes from.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeAlias

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Table, and_, func, select

from systemone.config.settings import AccountSettings
from systemone.protocol.errors import SystemOneError
from systemone.service.accounts import replays
from systemone.service.accounts.rate_limits import SharedRateLimiter, forget_admissions
from systemone.service.accounts.replays import ANONYMOUS, Receipt, Receipts, Reply, RequestHashes
from systemone.service.storage.bulk import find_rows, insert_rows, update_rows
from systemone.service.storage.database import writing
from systemone.service.storage.tables import accounts, days, receipts, requests, write_probe

DAY = 86_400
MAX_PRUNED_ROWS = 5_000
PROBE_BYTES = 64 * 1024
REQUEST_COLUMNS = "account time request_id key route model code questions input_tokens credits"
DAY_COLUMNS = "account day requests questions input_tokens credits"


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
    hashes: RequestHashes = RequestHashes(b"", b"")
    # The credits that are reserved for it. They are free again once it has `ended`.
    held: int = 0
    ended: bool = False
    # When its row was written to `requests`, and an id that is below that row's.
    recorded: tuple[float, int] | None = None


class Admit(Struct):
    """Counts a request against a rate limit that replicas share. Gives an `Allowance`."""

    account: int
    limit: int


class Reserve(Struct):
    """Holds the price, or gives the `Reply` that this request has had already."""

    attempt: Attempt


class Settle(Struct):
    """Charges for an answer, and stores it if it may be asked for again. Gives the `Reply`."""

    attempt: Attempt
    body: bytes
    tokens: int
    ms: float


class Fail(Struct):
    attempt: Attempt
    code: str
    ms: float


Step: TypeAlias = Admit | Reserve | Settle | Fail


class Ledger:
    """For one thread. A batch of steps takes the same few statements, however long it is."""

    def __init__(self, settings: AccountSettings) -> None:
        self._settings = settings
        self._holders: list[Attempt] = []
        self._rates = SharedRateLimiter()
        self._known_row = 0

    def reconnected(self, connection: Connection) -> None:
        self._rates = SharedRateLimiter()
        self._known_row = connection.scalar(func.max(requests.c.id)) or 0

    def run(self, connection: Connection, steps: Sequence[Step], now: float) -> list[Any]:
        """Each step's result, or its `SystemOneError`. A database's error fails them all."""
        self._holders = [it for it in self._holders if not it.ended]
        wanted = [(it.account, it.limit) for it in steps if isinstance(it, Admit)]
        attempts = [it.attempt for it in steps if not isinstance(it, Admit)]
        only_reads = all(isinstance(it, Reserve) for it in steps)
        with contextlib.nullcontext() if only_reads else writing(connection):
            allowances = iter(self._rates.take(connection, wanted, now) if wanted else ())
            stamp = (now, self._known_row)
            batch = _Batch(connection, attempts, self._holders, self._settings, stamp)
            outcomes = [
                next(allowances) if isinstance(it, Admit) else batch.run(it) for it in steps
            ]
            batch.save()
        return outcomes

    def refund(self, connection: Connection, attempts: Sequence[Attempt]) -> None:
        """Undoes the charges, if there are any, of requests whose commit was not confirmed."""
        with writing(connection):
            for attempt in attempts:
                if attempt.recorded:
                    _refund(connection, attempt, *attempt.recorded)

    def prune(self, connection: Connection, now: float) -> None:
        """Deletes expired rows, in batches small enough that requests do not wait long."""
        self._known_row = connection.scalar(func.max(requests.c.id)) or 0
        old_receipts = _expired(connection, receipts, now - replays.REPLAY_SECONDS)
        old_requests = _expired(connection, requests, now - self._settings.history_days * DAY)
        if old_receipts is not None:
            with writing(connection):
                replays.delete_receipts(connection, old_receipts)
        if old_requests is not None:
            with writing(connection):
                connection.execute(requests.delete().where(old_requests))
        forget_admissions(connection, now)


def probe(connection: Connection) -> None:
    """Commits more than a request usually writes, and frees it. Raises if there is no room."""
    for statement in (write_probe.insert().values(filler=bytes(PROBE_BYTES)), write_probe.delete()):
        with writing(connection):
            connection.execute(statement)


class _Batch:
    """Reads the balances and the receipts first, runs steps in memory, and then saves."""

    def __init__(
        self,
        connection: Connection,
        attempts: list[Attempt],
        holders: list[Attempt],
        settings: AccountSettings,
        stamp: tuple[float, int],
    ) -> None:
        self._connection, self._holders, self._stamp = connection, holders, stamp
        self._now = stamp[0]
        payers = [(id,) for id in {it.account for it in attempts} - {ANONYMOUS}]
        balances = find_rows(connection, accounts, "id credits", "id", payers)
        # Of the metered accounts. Read first, so that no charge is seen without its receipt.
        self._balances = {id: credits for id, credits in balances if credits is not None}
        keys = {(it.account, it.idempotency_key) for it in attempts if it.idempotency_key}
        self._receipts = Receipts(connection, keys, settings.max_replay_bytes)
        self._held: Counter[int] = Counter()
        for holder in holders:
            self._held[holder.account] += holder.held
        self._rows: list[tuple[Any, ...]] = []
        # By account: requests, questions, tokens and credits.
        self._totals: dict[int, list[int]] = {}

    def run(self, step: Reserve | Settle | Fail) -> Reply | SystemOneError | None:
        try:
            if isinstance(step, Reserve):
                return self._reserve(step.attempt)
            self._held[step.attempt.account] -= step.attempt.held
            step.attempt.held, step.attempt.ended = 0, True
            if isinstance(step, Settle):
                return self._settle(step)
            self._record(step.attempt, step.code, 0, 0, step.ms)
        except SystemOneError as error:
            return error
        return None

    def save(self) -> None:
        connection, day = self._connection, _day(self._now)
        insert_rows(connection, requests, f"{REQUEST_COLUMNS} latency_ms", self._rows)
        totals = [(account, day, *sums) for account, sums in self._totals.items()]
        insert_rows(connection, days, DAY_COLUMNS, totals, "add")
        balances = [it for it in self._balances.items() if it[0] in self._totals]
        update_rows(connection, accounts, "id credits", balances)
        self._receipts.save()

    def _reserve(self, attempt: Attempt) -> Reply | None:
        if receipt := self._receipt(attempt):
            return receipt.reply(attempt.hashes)
        if attempt.account in self._balances:
            if attempt.price > (free := self._free(attempt.account)):
                raise _insufficient(attempt.price, free)
            attempt.held = attempt.price
            self._held[attempt.account] += attempt.price
            self._holders.append(attempt)
        return None

    def _settle(self, step: Settle) -> Reply:
        attempt, account = step.attempt, step.attempt.account
        receipt = self._receipt(attempt)
        if receipt and (stored := receipt.reply(attempt.hashes)):  # another server was first
            return stored
        reply = Reply(attempt.request_id, step.body, 0 if receipt else attempt.price)
        if account in self._balances:
            # Another server has spent the balance meanwhile, or the owner has lowered it.
            if reply.charge > self._balances[account]:
                raise _insufficient(reply.charge, self._free(account))
            self._balances[account] -= reply.charge
        self._record(attempt, "OK", step.tokens, reply.charge, step.ms)
        if attempt.idempotency_key is not None:
            paid_at = receipt.time if receipt else self._now
            self._receipts.store((account, attempt.idempotency_key), attempt.hashes, reply, paid_at)
        return reply

    def _free(self, account: int) -> int:
        return max(0, int(self._balances[account]) - self._held[account])

    def _receipt(self, attempt: Attempt) -> Receipt | None:
        if (key := attempt.idempotency_key) is None:
            return None
        return self._receipts.find((attempt.account, key), attempt.hashes, self._now)

    def _record(self, attempt: Attempt, code: str, tokens: int, charge: int, ms: float) -> None:
        if attempt.account == ANONYMOUS:
            return
        attempt.recorded = self._stamp
        who = (attempt.account, self._now, attempt.request_id, attempt.key)
        what = (attempt.route, attempt.model, code, attempt.questions)
        self._rows.append((*who, *what, tokens, charge, round(ms, 1)))
        if code == "OK":
            totals = self._totals.setdefault(attempt.account, [0, 0, 0, 0])
            totals[0] += 1
            totals[1] += attempt.questions
            totals[2] += tokens
            totals[3] += charge


def _refund(connection: Connection, attempt: Attempt, time: float, above: int) -> None:
    own = select(*requests.c["id", "questions", "input_tokens", "credits"]).where(
        requests.c.account == attempt.account,
        requests.c.id > above,
        requests.c.request_id == attempt.request_id,
        requests.c.time.between(time - 1e-6, time + 1e-6),
        requests.c.code == "OK",
    )
    for id, *amounts in connection.execute(own.limit(1)).all():
        update_rows(
            connection, requests, "id code input_tokens credits", [(id, "OVERLOADED", 0, 0)]
        )
        undone = (attempt.account, _day(time), -1, *(-amount for amount in amounts))
        insert_rows(connection, days, DAY_COLUMNS, [undone], "add")
        payer = accounts.update().where(accounts.c.id == attempt.account)
        connection.execute(payer.values(credits=accounts.c.credits + amounts[-1]))


def _expired(connection: Connection, table: Table, before: float) -> ColumnElement[bool] | None:
    """Some of its oldest rows, or None if they are new enough."""
    oldest = connection.execute(
        select(*table.c["id", "time"]).order_by(table.c.id).limit(1)
    ).first()
    if oldest is None or oldest.time > before:
        return None
    return and_(table.c.id < oldest.id + MAX_PRUNED_ROWS, table.c.time <= before)


def _day(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()


def _insufficient(price: int, free: int) -> SystemOneError:
    return SystemOneError(
        "INSUFFICIENT_CREDITS",
        f"credits: this request costs {price:,} and the account has {free:,} to spend; "
        "ask the server's owner for more",
        detail={"required": price, "available": free},
    )
