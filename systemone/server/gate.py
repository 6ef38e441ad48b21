"""Who is calling, and whether they may call now."""

import hashlib
import math
import secrets
import time
from collections.abc import Hashable

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from systemone.accounts.keyring import Caller, Keyring
from systemone.accounts.rates import Rates
from systemone.protocol.errors import SystemOneError

LISTINGS_A_MINUTE = 60


class Gate:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._rates = Rates()
        self._address_salt = secrets.token_bytes(16)

    def keys_on(self) -> bool:
        if self._keyring.fault is not None:
            raise self._keyring.fault.refusal()
        return self._keyring.keys_on

    async def identify(self, request: Request) -> Caller | None:
        """By the Bearer header. None while keys are off."""
        if not self.keys_on():
            return None
        exchange = request.scope["exchange"]
        header = exchange.received.get(b"authorization", b"").decode("latin-1")
        scheme, _, key = header.partition(" ")
        if scheme.lower() != "bearer":
            problem = "is missing or is not a Bearer; send `Authorization: Bearer KEY`"
        elif caller := await self.find(key):
            return caller
        else:
            problem = "the key is wrong or revoked; ask the server's owner for one"
        exchange.headers["WWW-Authenticate"] = "Bearer"
        raise SystemOneError("UNAUTHORIZED", f"Authorization: {problem}")

    async def find(self, key: str) -> Caller | None:
        if caller := self._keyring.find(key := key.strip()):
            return caller
        await self._keyring.refresh()  # a script may use a key the moment that it is made
        return self._keyring.find(key)

    def count(self, scope: Scope, who: Hashable, limit: int) -> None:
        """Take one request of `limit` a minute, or refuse."""
        allowance = self._rates.take(who, limit, time.monotonic())
        headers = scope["exchange"].headers
        headers["X-RateLimit-Limit"] = str(limit)
        headers["X-RateLimit-Remaining"] = str(allowance.remaining)
        headers["X-RateLimit-Reset"] = str(math.ceil(time.time() + allowance.seconds))
        if not allowance.granted:
            seconds = math.ceil(allowance.seconds)
            message = f"the limit of {limit:,} requests a minute is reached; retry in {seconds} s"
            raise SystemOneError(
                "RATE_LIMITED", message, detail={"limit": limit}, retry_after=seconds
            )

    def by_address(self, public: ASGIApp) -> ASGIApp:
        """Limit a route that takes no key, once keys are on."""

        async def limited(scope: Scope, receive: Receive, send: Send) -> None:
            if self._keyring.keys_on:
                address = (scope.get("client") or [""])[0].encode()
                who = hashlib.blake2s(address, key=self._address_salt).digest()
                self.count(scope, who, LISTINGS_A_MINUTE)
            await public(scope, receive, send)

        return limited
