"""Wraps a model's work in credits and idempotency: paid for once, and stored before it is sent."""

import asyncio
import contextlib
import hashlib
import math
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

import msgspec
from starlette.requests import Request

from systemone.accounts.bookkeeper import LedgerWriter
from systemone.accounts.keyring import Caller
from systemone.accounts.ledger import NOBODY, Reply, Ticket, conflict
from systemone.accounts.office import AccountService
from systemone.protocol.errors import SystemOneError, invalid
from systemone.runtime.service import Service
from systemone.server.bodies import context_of
from systemone.server.cancellation import while_connected
from systemone.tasks.base import Decoded

IDEMPOTENCY_KEY = re.compile(rb"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")

# Takes the seconds that are left. Gives the reply's body, and the input tokens.
Work: TypeAlias = Callable[[float], Awaitable[tuple[bytes, int]]]


def idempotency_key(request: Request) -> str | None:
    if (header := request.scope["exchange"].received.get(b"idempotency-key")) is None:
        return None
    if match := IDEMPOTENCY_KEY.fullmatch(header.strip()):
        return match[0].decode()
    problem = "must be 1 to 128 letters, digits and `._:-`, and begin with a letter or a digit"
    raise invalid("Idempotency-Key", problem)


class Meter:
    def __init__(self, service: Service, office: AccountService) -> None:
        self._service = service
        self._office = office
        # By account and Idempotency-Key: the digest of what runs, and the signal of its end.
        self._running: dict[tuple[int, str], tuple[bytes, asyncio.Event]] = {}

    async def ticket(
        self, request: Request, caller: Caller | None, decoded: Decoded[Any], key: str | None
    ) -> Ticket:
        asked = decoded.request
        entry = self._service.model_for(decoded).entry
        questions = decoded.task.count(asked)
        blocks = max(1, math.ceil(decoded.body_bytes / entry.pricing.bytes_per_block))
        ticket = Ticket(
            account=caller.account if caller else NOBODY,
            key=caller.key if caller else "",
            request_id=request.scope["exchange"].request_id,
            route=request.scope["route"].path,
            model=entry.name,
            questions=questions,
            price=questions * blocks * entry.pricing.credits_per_block if caller else 0,
            idempotency_key=key,
        )
        if key is not None:
            digest, context = partial(_digest, ticket.route, asked), context_of(request)
            ticket.digest = await self._service.process_body(digest, decoded.body_bytes, context)
        return ticket

    async def run(
        self, request: Request, ticket: Ticket, work: Work, seconds: float, *, metered: bool
    ) -> Reply:
        books = self._office.keyless_books if ticket.account == NOBODY else self._office.books
        if ticket.idempotency_key is None:
            return await _pay(books, ticket, work, seconds, reserve=metered)
        name = (ticket.account, ticket.idempotency_key)
        seconds = await self._wait_for_earlier(request, name, ticket.digest, seconds)
        self._running[name] = (ticket.digest, asyncio.Event())
        try:
            return await _pay(books, ticket, work, seconds, reserve=True)
        finally:
            self._running.pop(name)[1].set()

    async def _wait_for_earlier(
        self, request: Request, name: tuple[int, str], digest: bytes, seconds: float
    ) -> float:
        """The SDKs do not retry a 409, so a repeat waits. Returns what is left of `seconds`."""
        deadline = time.monotonic() + seconds
        while earlier := self._running.get(name):
            if earlier[0] != digest:
                raise conflict()
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await while_connected(request, earlier[1].wait())
            except TimeoutError as error:
                message = "the first request with this Idempotency-Key is still running; retry"
                raise SystemOneError("REQUEST_TIMEOUT", message) from error
        return max(deadline - time.monotonic(), 1e-6)


async def _pay(
    books: LedgerWriter, ticket: Ticket, work: Work, seconds: float, *, reserve: bool
) -> Reply:
    started = time.perf_counter()

    def ms() -> float:
        return (time.perf_counter() - started) * 1000

    try:
        if reserve and (stored := await books.ask(lambda it: it.reserve(ticket, time.time()))):
            return stored
        try:
            body, tokens = await work(seconds)
        except SystemOneError as error:
            code = error.code
            with contextlib.suppress(SystemOneError):  # the model's error is the one to tell
                await books.ask(lambda it: it.fail(ticket, code, ms(), time.time()))
            raise
        return await books.ask(lambda it: it.settle(ticket, body, tokens, ms(), time.time()))
    except BaseException:
        books.release(ticket)
        raise


def _digest(route: str, request: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode([route, request])).digest()
