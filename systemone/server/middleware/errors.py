"""Turns every exception into a JSON error response, unknown routes and bugs included."""

import logging

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from systemone.protocol.errors import SystemOneError, shorten
from systemone.server.responses import error_response
from systemone.server.state import CLIENT_CLOSED, state_of

log = logging.getLogger(__name__)


class ErrorMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            return await self._app(scope, receive, send)
        except ClientDisconnect:
            return
        except SystemOneError as error:
            response = error_response(error, scope)
            # An error from a task is in a reference cycle with its frames, which hold the body and
            # any decoded pixels. The garbage collector counts objects, so would free them late.
            error.__traceback__ = error.__cause__ = error.__context__ = None
        except HTTPException as error:
            response = error_response(_from_router(error, scope), scope)
        except Exception:
            request_id = state_of(scope).request_id
            log.exception(
                "Request %s raised an exception", request_id, extra={"request_id": request_id}
            )
            message = "internal error; the server's log has the traceback under this request's id"
            response = error_response(SystemOneError("INTERNAL_ERROR", message), scope)
        if state_of(scope).status == CLIENT_CLOSED:  # nothing has been sent yet
            await response(scope, receive, send)


def _from_router(error: HTTPException, scope: Scope) -> SystemOneError:
    path = shorten(scope["path"])
    if error.status_code == 405:
        allowed = state_of(scope).response_headers["Allow"] = (error.headers or {}).get(
            "Allow", "GET"
        )
        return SystemOneError("METHOD_NOT_ALLOWED", f"{path}: takes only {allowed}")
    return SystemOneError("NOT_FOUND", f"{path}: no such route; decisions go to POST /v1/systemone")
