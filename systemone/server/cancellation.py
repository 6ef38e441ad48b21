"""What ends a request early: its timeout, or a client that disconnects."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from systemone.protocol.errors import invalid
from systemone.server.state import state_of

T = TypeVar("T")


async def cancel_on_disconnect(request: Request, work: Awaitable[T]) -> T:
    """Starlette lets a handler run on after its client has disconnected. This cancels it."""
    try:
        async with asyncio.timeout(None) as scope:

            async def watch() -> None:
                await request.receive()  # after the body, the only message left is a disconnect
                scope.reschedule(0)

            watcher = asyncio.create_task(watch())
            try:
                return await work
            finally:
                watcher.cancel()
    except TimeoutError as error:
        raise ClientDisconnect from error


def timeout_seconds(request: Request, max_seconds: float) -> float:
    if (header := state_of(request.scope).request_headers.get(b"x-timeout-ms")) is None:
        return max_seconds
    try:
        if (milliseconds := float(header)) > 0:
            return min(milliseconds / 1000, max_seconds)
    except ValueError:
        pass
    raise invalid("X-Timeout-Ms", "must be a number of milliseconds above 0")
