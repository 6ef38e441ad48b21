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
# These two are put in the scope by `http_protocol`. The second, once all of the body has arrived.
CONNECTION = "systemone.connection"
BODY_COMPLETE = "systemone.body_complete"
# nginx's status for a client that disconnected before the response.
CLIENT_CLOSED = 499


class Connection(Struct):
    closed: bool = False
    # The task to cancel when the client disconnects.
    task: "asyncio.Task[object] | None" = None

    def close(self) -> None:
        self.closed = True
        if self.task is not None:
            self.task.cancel()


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


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")
