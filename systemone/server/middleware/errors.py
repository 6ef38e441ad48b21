"""Puts every failure in the envelope, unknown routes and our own bugs too."""

import logging

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from systemone.protocol.errors import SystemOneError, shorten
from systemone.server.middleware.request_log import HUNG_UP
from systemone.server.replies import error_reply

log = logging.getLogger(__name__)


class Faults:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            return await self._app(scope, receive, send)
        except ClientDisconnect:
            return
        except SystemOneError as error:
            reply = error_reply(error, scope)
        except HTTPException as error:
            reply = error_reply(_from_router(error, scope), scope)
        except Exception:
            request_id = scope["exchange"].request_id
            log.exception("Request %s met a bug", request_id, extra={"request_id": request_id})
            message = "the server met a bug; its log has the trace, under this request's id"
            reply = error_reply(SystemOneError("INTERNAL_ERROR", message), scope)
        if scope["exchange"].status == HUNG_UP:  # nothing has been sent yet
            await reply(scope, receive, send)


def _from_router(error: HTTPException, scope: Scope) -> SystemOneError:
    path = shorten(scope["path"])
    if error.status_code == 405:
        allowed = scope["exchange"].headers["Allow"] = (error.headers or {}).get("Allow", "GET")
        return SystemOneError("METHOD_NOT_ALLOWED", f"{path}: takes only {allowed}")
    return SystemOneError("NOT_FOUND", f"{path}: no such route; decisions go to POST /v1/systemone")
