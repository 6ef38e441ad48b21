"""What the middleware and the endpoints share: a request's state, and its JSON response."""

import asyncio
from collections.abc import Mapping

import msgspec
from msgspec import Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Scope

from systemone.service.accounts.ledger import Attempt

SCOPE_KEY = "systemone"
# nginx's status for a client that disconnected before the response.
CLIENT_CLOSED = 499
# Most requests end sooner, and so need no task that waits for a disconnect.
WATCH_AFTER_SECONDS = 0.1


class RequestState(Struct):
    request_id: str
    # By name in lower case.
    request_headers: dict[bytes, bytes]
    # Added to the response, whether that is an answer or an error.
    response_headers: dict[str, str] = {}
    status: int = CLIENT_CLOSED
    error_code: str | None = None
    # Set once the request has been parsed and priced.
    attempt: Attempt | None = None


def state_of(scope: Scope) -> RequestState:
    state: RequestState = scope[SCOPE_KEY]
    return state


class CancelOnDisconnect:
    """Starlette lets a handler run on after its client has disconnected. This block does not."""

    def __init__(self, request: Request) -> None:
        """Its body must have been read, so that a disconnect is all that is left to receive."""
        self._receive = request.receive
        self._is_gone = False

    def __enter__(self) -> None:
        self._handler = asyncio.current_task()
        self._watching: asyncio.TimerHandle | asyncio.Task[None]
        self._watching = asyncio.get_running_loop().call_later(WATCH_AFTER_SECONDS, self._watch)

    def __exit__(self, *_: object) -> None:
        self._watching.cancel()
        handler, self._handler = self._handler, None  # or a reference cycle would keep its body
        # A cancellation from elsewhere, such as the server's shutdown, goes on as it is.
        if self._is_gone and handler and not handler.uncancel():
            raise ClientDisconnect

    def _watch(self) -> None:
        self._watching = asyncio.create_task(self._cancel_when_gone())

    async def _cancel_when_gone(self) -> None:
        await self._receive()
        self._is_gone = bool(self._handler and self._handler.cancel())


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")
