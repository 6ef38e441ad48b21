"""A client's HTTP connections on one event loop."""

import asyncio
import ipaddress
from collections.abc import AsyncGenerator

import httpx2

CONNECT_SECONDS = 10


class Session:
    def __init__(self, base: httpx2.URL, headers: dict[str, str], max_in_flight: int) -> None:
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=30)
        self.http = httpx2.AsyncClient(
            base_url=base,
            headers=headers,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=limits,
            # With a transport of its own, it ignores HTTP_PROXY: a proxy cannot reach our loopback.
            transport=httpx2.AsyncHTTPTransport(limits=limits) if is_local(base.host) else None,
        )
        self.in_flight = asyncio.Semaphore(max_in_flight)
        self._lifetime = self._close_when_finalised()

    async def open(self) -> None:
        await anext(self._lifetime)

    async def close(self) -> None:
        await self._lifetime.aclose()

    async def _close_when_finalised(self) -> AsyncGenerator[None, None]:
        """`asyncio.run` finalises async generators while its loop can still close their sockets."""
        try:
            yield
        finally:
            await self.http.aclose()


def is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
