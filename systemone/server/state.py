"""What the middleware and the endpoints share about one HTTP request."""

import asyncio

from msgspec import Struct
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
