"""Gives every request an id and the common headers, then logs and counts it."""

import random
import re
import time

from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from systemone.config.settings import ServerSettings, Settings
from systemone.server.access_log import AccessLog
from systemone.server.metrics import Metrics
from systemone.server.state import CLIENT_CLOSED, SCOPE_KEY, RequestState

CLIENT_REQUEST_ID = re.compile(rb"[ -~]{1,128}")
# Probes and scrapes would outnumber the requests in the log.
UNLOGGED_ROUTES = {"/healthz", "/readyz", "/metrics"}

# An id is no secret, so it needs no system call. Engines seed the global generator.
_ids = random.Random()


class RequestLogMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app = app
        self._prefix = path_prefix(settings.server)
        self._log = AccessLog(settings.log)
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        received = dict(scope["headers"])
        request_id = _request_id(received.get(b"x-request-id"))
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
        if self._log.enabled and route not in UNLOGGED_ROUTES:
            self._log.add(state.request_id, scope["method"], route, state.status, code, seconds)


def path_prefix(settings: ServerSettings) -> str:
    """`server.root_path` as `/a/b`, or empty."""
    return f"/{settings.root_path.strip('/')}".rstrip("/")


def _request_id(given: bytes | None) -> str:
    if given and CLIENT_REQUEST_ID.fullmatch(given := given.strip()):
        return given.decode()
    return _ids.randbytes(16).hex()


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
    headers = [
        (b"cache-control", b"no-store"),
        (b"x-content-type-options", b"nosniff"),
        (b"x-request-id", request_id),
        (b"x-typesafe-request-id", request_id),
    ]
    for name, value in state.response_headers.items():
        headers.append((name.lower().encode(), value.encode()))
    return headers
