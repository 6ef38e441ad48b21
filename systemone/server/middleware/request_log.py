"""Gives every request an id and the common headers, then logs and counts it."""

import logging
import re
import time
from secrets import token_hex

from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from systemone.config.settings import ServerSettings, Settings
from systemone.monitoring.metrics import Metrics
from systemone.server.state import CLIENT_CLOSED, SCOPE_KEY, RequestState

log = logging.getLogger(__name__)

CLIENT_REQUEST_ID = re.compile(rb"[ -~]{1,128}")
# Probes and scrapes would outnumber the requests in the log.
UNLOGGED_ROUTES = {"/healthz", "/readyz", "/metrics"}


class RequestLogMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app = app
        self._prefix = path_prefix(settings.server)
        self._logs_requests = settings.log.requests
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        received = dict(scope["headers"])
        given_id = received.get(b"x-request-id", b"").strip()
        request_id = given_id.decode() if CLIENT_REQUEST_ID.fullmatch(given_id) else token_hex(16)
        state = scope[SCOPE_KEY] = RequestState(request_id, received)
        if self._prefix:
            _put_under_prefix(scope, self._prefix)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                state.status = message["status"]
                message["headers"] = [*message["headers"], *_common_headers(state)]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            self._record(scope, state, time.perf_counter() - started)

    def _record(self, scope: Scope, state: RequestState, seconds: float) -> None:
        # The route's template, because the path that a client sent may hold a secret.
        route = getattr(scope.get("route"), "path", "other")
        code = state.error_code or ("HUNG_UP" if state.status == CLIENT_CLOSED else "OK")
        self._metrics.count_request(route, code, seconds)
        if self._logs_requests and route not in UNLOGGED_ROUTES:
            fields = {
                "request_id": state.request_id,
                "method": scope["method"],
                "route": route,
                "status": state.status,
                "code": code,
                "ms": round(seconds * 1000, 1),
            }
            line = "%(method)s %(route)s %(status)d %(code)s %(ms).1f ms %(request_id)s"
            log.info(line, fields, extra=fields)


def path_prefix(settings: ServerSettings) -> str:
    """`server.root_path` as `/a/b`, or empty."""
    return f"/{settings.root_path.strip('/')}".rstrip("/")


def _put_under_prefix(scope: Scope, prefix: str) -> None:
    """Starlette routes a path with or without the prefix, so a proxy may strip it or not."""
    scope["root_path"] = prefix
    # A stripped path may itself begin like the prefix, as the console's do under `/api`.
    if scope["path"].startswith(prefix) and not _is_routed(scope):
        whole = prefix + scope["path"]
        if _is_routed({**scope, "path": whole}):
            scope["path"] = whole


def _is_routed(scope: Scope) -> bool:
    return any(route.matches(scope)[0] is not Match.NONE for route in scope["app"].routes)


def _common_headers(state: RequestState) -> list[tuple[bytes, bytes]]:
    request_id = state.request_id.encode()
    return [
        (b"cache-control", b"no-store"),
        (b"x-content-type-options", b"nosniff"),
        (b"x-request-id", request_id),
        (b"x-typesafe-request-id", request_id),
        *(
            (name.lower().encode(), value.encode())
            for name, value in state.response_headers.items()
        ),
    ]
