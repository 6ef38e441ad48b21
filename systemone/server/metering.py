"""What a request counts against: a rate limit, and its account's credits.

A request is charged once. With an Idempotency-Key, its response is stored for a repeat.
"""

import asyncio
import hashlib
import math
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

import msgspec
from starlette.requests import Request

from systemone.config.catalog import Price
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid
from systemone.server.state import CancelOnDisconnect, state_of
from systemone.service.accounts.ledger import Admit, Attempt, Reserve
from systemone.service.accounts.rate_limits import Allowance, RateLimiter
from systemone.service.accounts.registry import Caller
from systemone.service.accounts.replays import ANONYMOUS, Reply, RequestHashes, idempotency_conflict
from systemone.service.accounts.service import AccountService, LedgerWriter
from systemone.service.service import Service
from systemone.tasks.base import Decoded

REQUESTS_A_MINUTE_BY_ADDRESS = 60
CREDITS = "X-System-One-Credits"
IDEMPOTENCY_KEY = re.compile(rb"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")
# For each account. A refusal costs nothing, so without a cap a retry loop could fill the disk.
RECORDED_REFUSALS_A_MINUTE = 120

# Takes the timeout in seconds. Returns the response's body and its input tokens.
Work: TypeAlias = Callable[[float], Awaitable[tuple[bytes, int]]]


class RateLimits:
    """Applies rate limits, and reports them in the X-RateLimit headers."""

    def __init__(self, accounts: AccountService) -> None:
        self._accounts = accounts
        self._limiter = RateLimiter()
        self._address_salt = secrets.token_bytes(16)

    async def count_account(self, request: Request, account: int, limit: int) -> None:
        if self._accounts.has_replicas:
            allowance = await self._accounts.ledger.submit(Admit(account, limit))
        else:
            allowance = self._limiter.take(account, limit, time.monotonic())
        self._report(request, allowance, limit)

    def count_address(self, request: Request) -> None:
        """For a route that takes no key, and so must cost the database nothing.

        Only a salted hash of the address is kept.
        """
        address = (request.scope.get("client") or [""])[0].encode()
        client = hashlib.blake2s(address, key=self._address_salt).digest()
        limit = REQUESTS_A_MINUTE_BY_ADDRESS
        self._report(request, self._limiter.take(client, limit, time.monotonic()), limit)

    def _report(self, request: Request, allowance: Allowance, limit: int) -> None:
        headers = state_of(request.scope).response_headers
        headers["X-RateLimit-Limit"] = str(limit)
        headers["X-RateLimit-Remaining"] = str(allowance.remaining)
        headers["X-RateLimit-Reset"] = str(math.ceil(time.time() + allowance.seconds))
        if not allowance.granted:
            seconds = math.ceil(allowance.seconds)
            message = f"the limit of {limit:,} requests a minute is reached; retry in {seconds} s"
            raise SystemOneError(
                "RATE_LIMITED", message, detail={"limit": limit}, retry_after=seconds
            )


def idempotency_key(request: Request) -> str | None:
    if (header := state_of(request.scope).request_headers.get(b"idempotency-key")) is None:
        return None
    if match := IDEMPOTENCY_KEY.fullmatch(header.strip()):
        return match[0].decode()
    problem = "must be 1 to 128 letters, digits and `._:-`, and begin with a letter or a digit"
    raise invalid("Idempotency-Key", problem)


class Meter:
    def __init__(self, service: Service, accounts: AccountService) -> None:
        self._service = service
        self._accounts = accounts
        # By account and Idempotency-Key: the running request's digest, and an event set at its end.
        self._running: dict[tuple[int, str], tuple[bytes, asyncio.Event]] = {}
        self._refusals = RateLimiter()

    async def run(
        self,
        request: Request,
        caller: Caller | None,
        key: str | None,
        decoded: Decoded[Any],
        context: RequestContext,
        work: Work,
    ) -> Reply:
        """Runs `work`, unless a response is stored under the idempotency `key`."""
        ledger = self._accounts.ledger if caller else self._accounts.keyless_ledger
        attempt = self._attempt(request.scope["route"].path, caller, decoded, context)
        state_of(request.scope).attempt = attempt
        seconds = context.timeout_seconds
        if decoded.parts is not None:
            work = partial(self._work_and_reprice, work, attempt, decoded)
        if key is None:
            metered = caller is not None and caller.metered
            return await _run_and_charge(ledger, attempt, work, seconds, reserve=metered)
        hashes = partial(_hashes, attempt.route, decoded.request)
        attempt.hashes = await self._service.process_body(hashes, decoded.body_bytes, context)
        attempt.idempotency_key, name = key, (attempt.account, key)
        seconds = await self._wait_for_earlier(request, name, attempt.hashes.digest, seconds)
        self._running[name] = (attempt.hashes.digest, asyncio.Event())
        try:
            return await _run_and_charge(ledger, attempt, work, seconds, reserve=True)
        finally:
            self._running.pop(name)[1].set()

    async def record_refusal(self, request: Request, caller: Caller, code: str, ms: float) -> None:
        """Lets the account find a request by its id although no model answered it."""
        state, route = state_of(request.scope), request.scope["route"].path
        attempt = state.attempt or Attempt(
            account=caller.account, key=caller.key, request_id=state.request_id, route=route
        )
        if attempt.recorded:
            return
        if self._refusals.take(
            caller.account, RECORDED_REFUSALS_A_MINUTE, time.monotonic()
        ).granted:
            await self._accounts.ledger.fail(attempt, code, ms)

    async def _work_and_reprice(
        self, work: Work, attempt: Attempt, decoded: Decoded[Any], seconds: float
    ) -> tuple[bytes, int]:
        """The parts that failed cost nothing."""
        result = await work(seconds)
        attempt.questions, price = _bill(decoded, self._service.model_for(decoded).entry.pricing)
        attempt.price = min(attempt.price, price)
        return result

    def _attempt(
        self, route: str, caller: Caller | None, decoded: Decoded[Any], context: RequestContext
    ) -> Attempt:
        questions, price = _bill(decoded, self._service.model_for(decoded).entry.pricing)
        return Attempt(
            account=caller.account if caller else ANONYMOUS,
            key=caller.key if caller else "",
            request_id=context.request_id,
            route=route,
            model=self._service.name_for(decoded),
            questions=questions,
            price=price if caller else 0,
        )

    async def _wait_for_earlier(
        self, request: Request, name: tuple[int, str], digest: bytes, seconds: float
    ) -> float:
        """The SDKs do not retry a 409, so a repeat waits. Returns what is left of `seconds`."""
        deadline = time.monotonic() + seconds
        while earlier := self._running.get(name):
            if earlier[0] != digest:
                raise idempotency_conflict()
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    with CancelOnDisconnect(request):
                        await earlier[1].wait()
            except TimeoutError as error:
                message = "the first request with this Idempotency-Key is still running; retry"
                raise SystemOneError("REQUEST_TIMEOUT", message) from error
        return max(deadline - time.monotonic(), 1e-6)


async def _run_and_charge(
    ledger: LedgerWriter, attempt: Attempt, work: Work, seconds: float, *, reserve: bool
) -> Reply:
    started = time.perf_counter()

    def ms() -> float:
        return (time.perf_counter() - started) * 1000

    try:
        stored: Reply | None = await ledger.submit(Reserve(attempt)) if reserve else None
        if stored:
            return stored
        try:
            body, tokens = await work(seconds)
        except SystemOneError as error:
            await ledger.fail(attempt, error.code, ms())
            raise
        return await ledger.settle(attempt, body, tokens, ms())
    finally:
        attempt.ended = True


def _bill(decoded: Decoded[Any], pricing: Price) -> tuple[int, int]:
    """The questions, and the credits that they cost."""
    billed = decoded.billed()
    blocks = sum(
        count * max(1, math.ceil(size / pricing.bytes_per_block)) for count, size in billed
    )
    return sum(count for count, _ in billed), blocks * pricing.credits_per_block


def _hashes(route: str, request: object) -> RequestHashes:
    return RequestHashes.of(msgspec.json.encode([route, request]))
