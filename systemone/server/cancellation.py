"""What ends a request early: its timeout, or a client that disconnects."""

import asyncio

from starlette.requests import ClientDisconnect, Request

from systemone.protocol.errors import invalid
from systemone.server.state import CONNECTION, Connection, state_of


class CancelOnDisconnect:
    """Starlette lets a handler run on after its client has disconnected. This block does not."""

    def __init__(self, request: Request) -> None:
        self._connection: Connection = request.scope[CONNECTION]

    def __enter__(self) -> None:
        if self._connection.closed:
            raise ClientDisconnect
        self._connection.task = asyncio.current_task()

    def __exit__(self, *_: object) -> None:
        task, self._connection.task = self._connection.task, None
        # A cancellation from elsewhere, such as the server's shutdown, goes on as it is.
        if self._connection.closed and task is not None and not task.uncancel():
            raise ClientDisconnect


def timeout_seconds(request: Request, max_seconds: float) -> float:
    if (header := state_of(request.scope).request_headers.get(b"x-timeout-ms")) is None:
        return max_seconds
    try:
        if (milliseconds := float(header)) > 0:
            return min(milliseconds / 1000, max_seconds)
    except ValueError:
        pass
    raise invalid("X-Timeout-Ms", "must be a number of milliseconds above 0")
