"""The middleware that every request passes through.

From the outside in: its id and log line, the checks of Origin and Host, CORS, and the JSON body of
any error. It is plain ASGI, which is several times faster than `BaseHTTPMiddleware`.
"""

import functools
import ipaddress
import logging
import math
import random
import re
import time

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from systemone.config.settings import ServerSettings, Settings
from systemone.protocol.errors import SystemOneError, shorten
from systemone.protocol.schema import ErrorBody, ErrorEnvelope
from systemone.server.dialects import DIALECTS
from systemone.server.dialects.native import SYSTEM_ONE
from systemone.server.metrics import Metrics
from systemone.server.state import CLIENT_CLOSED, SCOPE_KEY, RequestState, json_response, state_of

log = logging.getLogger(__name__)

CLIENT_REQUEST_ID = re.compile(rb"[ -~]{1,128}")
LOG_LINE = "%(method)s %(route)s %(status)s %(code)s %(ms)s ms %(request_id)s"
# Probes and scrapes would outnumber the requests in the log.
UNLOGGED_ROUTES = {"/healthz", "/readyz", "/metrics"}
ENGINE_ERRORS = {"BACKEND_PROTOCOL_ERROR", "BACKEND_UNAVAILABLE", "BACKEND_TIMEOUT"}

# An id is no secret, so it needs no system call. Engines seed the global generator.
_ids = random.Random()


def with_middleware(app: ASGIApp, settings: Settings, metrics: Metrics) -> ASGIApp:
    app = _with_cors(ErrorMiddleware(app), settings.server)
    return RequestLogMiddleware(OriginMiddleware(app, settings.server), settings, metrics)


class RequestLogMiddleware:
    """Gives every request an id and the common headers, then logs and counts it."""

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
        request_id = request_id_of(received)
        state = scope[SCOPE_KEY] = RequestState(request_id, received)
        if self._prefix:
            _put_under_prefix(scope, self._prefix)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                state.status = message["status"]
                message["headers"] = [*message["headers"], *common_headers(state)]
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
            log.info(LOG_LINE, fields, extra=fields)


def path_prefix(settings: ServerSettings) -> str:
    """`server.root_path` as `/a/b`, or empty."""
    return f"/{settings.root_path.strip('/')}".rstrip("/")


def request_id_of(headers: dict[bytes, bytes]) -> str:
    given = headers.get(b"x-request-id")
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


def common_headers(state: RequestState) -> list[tuple[bytes, bytes]]:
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


@functools.lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"


def _allowed_origins(settings: ServerSettings) -> list[str]:
    """As a browser writes them."""
    return [origin.lower().rstrip("/") for origin in settings.allowed_origins]


class OriginMiddleware:
    """Checks Origin and Host, against cross-site requests and DNS rebinding."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._origins = set(_allowed_origins(settings))
        self._hosts = {_without_port(host) for host in settings.allowed_hosts}
        self._checks_host = is_loopback(settings.host) and "*" not in self._hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (problem := self._problem(state_of(scope).request_headers)):
            await error_response(SystemOneError("FORBIDDEN", problem), scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _problem(self, headers: dict[bytes, bytes]) -> str | None:
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        name = _without_port(host)
        if self._checks_host and name not in self._hosts and not is_loopback(name):
            return f"Host: `{shorten(name)}` is not this server; add it to server.allowed_hosts"
        if b"origin" in headers and "*" not in self._origins:
            origin = headers[b"origin"].decode("latin-1").lower()
            if origin not in self._origins and origin not in (f"http://{host}", f"https://{host}"):
                return f"Origin: `{shorten(origin)}` is foreign; add it to server.allowed_origins"
        return None


@functools.lru_cache(16)
def _without_port(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower())


def _with_cors(app: ASGIApp, settings: ServerSettings) -> ASGIApp:
    """Lets the pages of `server.allowed_origins` read our responses."""
    if not settings.allowed_origins:
        return app
    # Never with credentials: a page sends a key, and cannot use the console's cookie.
    return CORSMiddleware(
        app,
        allow_origins=_allowed_origins(settings),
        allow_methods=["*"],
        allow_headers=["*"],
        # The SDKs read Retry-After and the request id.
        expose_headers=["*"],
        # Chrome asks for this before a public page may call a private address.
        allow_private_network=True,
    )


class ErrorMiddleware:
    """Turns every exception into a JSON error response, unknown routes and bugs included."""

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


def error_response(error: SystemOneError, scope: Scope) -> Response:
    state = state_of(scope)
    state.error_code = error.code
    headers = {
        "X-System-One-Error-Code": error.code,
        "X-System-One-Error-Source": "upstream" if error.code in ENGINE_ERRORS else "platform",
    }
    if error.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    # By path, because middleware may refuse a request before it is routed.
    dialect = next((it for it in DIALECTS if scope["path"].endswith(it.path)), SYSTEM_ONE)
    body = ErrorBody(error.code, error.message, error.detail, state.request_id)
    envelope = dialect.render_error(ErrorEnvelope(body, state.request_id), error.status)
    return json_response(envelope, error.status, headers)
