"""How long a caller waits: until its time limit, or until it hangs up."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from systemone.protocol.errors import invalid

T = TypeVar("T")


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Starlette lets a handler run on after its client has hung up. This cancels it."""
    try:
        async with asyncio.timeout(None) as patience:

            async def watch() -> None:
                await request.receive()  # after the body, the only message left is a disconnect
                patience.reschedule(0)

            watcher = asyncio.create_task(watch())
            try:
                return await work
            finally:
                watcher.cancel()
    except TimeoutError as error:
        raise ClientDisconnect from error


def time_limit(request: Request, most: float) -> float:
    if (header := request.scope["exchange"].received.get(b"x-timeout-ms")) is None:
        return most
    try:
        if (milliseconds := float(header)) > 0:
            return min(milliseconds / 1000, most)
    except ValueError:
        pass
    raise invalid("X-Timeout-Ms", "must be a number of milliseconds above 0")
