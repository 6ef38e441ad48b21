"""What every request gets: an id, the common headers, a line in the log and a count."""

import logging
import re
import time
from secrets import token_hex

from msgspec import Struct
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from systemone.config.settings import ServerSettings, Settings
from systemone.monitoring.metrics import Metrics

log = logging.getLogger(__name__)

OWN_REQUEST_ID = re.compile(rb"[ -~]{1,128}")
# A probe every second would drown the requests that matter.
UNLOGGED_ROUTES = {"/healthz", "/readyz", "/metrics"}
HUNG_UP = 499


class Exchange(Struct):
    """One request and its reply, as `scope["exchange"]`."""

    request_id: str
    # The request's headers, by their names in lower case.
    received: dict[bytes, bytes]
    # Headers for the reply, whether it is an answer or an error.
    headers: dict[str, str] = {}
    status: int = HUNG_UP
    code: str | None = None


class Exchanges:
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
        own_id = received.get(b"x-request-id", b"").strip()
        request_id = own_id.decode() if OWN_REQUEST_ID.fullmatch(own_id) else token_hex(16)
        exchange = scope["exchange"] = Exchange(request_id, received)
        if self._prefix:
            _put_under_prefix(scope, self._prefix)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                exchange.status = message["status"]
                message["headers"] = [*message["headers"], *_common_headers(exchange)]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            self._record(scope, exchange, time.perf_counter() - started)

    def _record(self, scope: Scope, exchange: Exchange, seconds: float) -> None:
        # The route's own path, never the caller's: that could be anything, a key included.
        route = getattr(scope.get("route"), "path", "other")
        code = exchange.code or ("HUNG_UP" if exchange.status == HUNG_UP else "OK")
        self._metrics.count_request(route, code, seconds)
        if self._logs_requests and route not in UNLOGGED_ROUTES:
            fields = {
                "request_id": exchange.request_id,
                "method": scope["method"],
                "route": route,
                "status": exchange.status,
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


def _common_headers(exchange: Exchange) -> list[tuple[bytes, bytes]]:
    request_id = exchange.request_id.encode()
    return [
        (b"cache-control", b"no-store"),
        (b"x-content-type-options", b"nosniff"),
        (b"x-request-id", request_id),
        (b"x-typesafe-request-id", request_id),
        *((name.lower().encode(), value.encode()) for name, value in exchange.headers.items()),
    ]
