"""Checks Origin and Host, against cross-site requests and DNS rebinding."""

import functools
import ipaddress
import re

from starlette.types import ASGIApp, Receive, Scope, Send

from systemone.config.settings import ServerSettings
from systemone.protocol.errors import SystemOneError, shorten
from systemone.server.responses import error_response
from systemone.server.state import state_of


@functools.lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"


def allowed_origins(settings: ServerSettings) -> list[str]:
    """As a browser writes them."""
    return [origin.lower().rstrip("/") for origin in settings.allowed_origins]


class OriginMiddleware:
    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._origins = set(allowed_origins(settings))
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
