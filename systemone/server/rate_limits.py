"""Applies rate limits to requests, and reports them in the X-RateLimit headers."""

import hashlib
import math
import secrets
import time
from collections.abc import Hashable

from starlette.requests import Request

from systemone.protocol.errors import SystemOneError
from systemone.server.state import state_of
from systemone.service.accounts.key_cache import Caller
from systemone.service.accounts.rate_limiter import RateLimiter

REQUESTS_A_MINUTE_BY_ADDRESS = 60


class RateLimits:
    def __init__(self) -> None:
        self._limiter = RateLimiter()
        self._address_salt = secrets.token_bytes(16)

    def count_account(self, request: Request, caller: Caller) -> None:
        if caller.rate is not None:
            self._count(request, caller.account, caller.rate)

    def count_address(self, request: Request) -> None:
        """For a route that takes no key. Only a salted hash of the address is kept."""
        address = (request.scope.get("client") or [""])[0].encode()
        client = hashlib.blake2s(address, key=self._address_salt).digest()
        self._count(request, client, REQUESTS_A_MINUTE_BY_ADDRESS)

    def _count(self, request: Request, client: Hashable, limit: int) -> None:
        allowance = self._limiter.take(client, limit, time.monotonic())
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
