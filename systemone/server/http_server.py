"""uvicorn, with our socket, TLS and limits on headers."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from systemone.config.settings import ServerSettings
from systemone.protocol.errors import SetupError
from systemone.server.app import App
from systemone.server.shedding import LoadShedder

MAX_HEADER_BYTES = 64 * 1024
LISTENERS = 32


class HttpServer(uvicorn.Server):
    def __init__(self, app: App, settings: ServerSettings) -> None:
        """Binds at once, so that a port in use is reported before a model loads."""
        config = uvicorn.Config(
            app,
            http=cast(Any, partial(_Protocol, settings.upload_timeout_seconds, app.shedder)),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            forwarded_allow_ips=_checked_networks(settings.trusted_proxies),
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_graceful_shutdown=2,
            ssl_certfile=settings.ssl_certfile,
            ssl_keyfile=settings.ssl_keyfile,
        )
        try:
            config.load()
        except (OSError, AssertionError) as error:
            raise SetupError(
                f"server.ssl_certfile, server.ssl_keyfile: give a certificate and its key, "
                f"as PEM files ({error})"
            ) from error
        super().__init__(config)
        self.socket = _bind(settings.host, settings.port)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        scheme = "https" if config.is_ssl else "http"
        self.url = f"{scheme}://{host}:{self.socket.getsockname()[1]}"

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """libuv accepts one connection from each socket in an iteration of the loop.

        Under load an iteration is long, so a single socket's backlog would overflow.
        """
        await super().startup([self.socket, *(self.socket.dup() for _ in range(LISTENERS - 1))])

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would close the socket at once, and end with the signal's exit status."""
        yield


def _checked_networks(networks: list[str]) -> list[str]:
    """uvicorn would take a misspelt one for a name that no peer has."""
    try:
        return [str(ipaddress.ip_network(it, strict=False)) for it in networks]
    except ValueError as error:
        remedy = "list addresses or networks, such as 10.0.0.0/8"
        raise SetupError(f"server.trusted_proxies: {error}; {remedy}") from error


def _bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error


class _Protocol(HttpToolsProtocol):
    """Adds what uvicorn has no setting for: limits on headers, shedding, declining an upgrade.

    The base class is not a stable interface. So pyproject.toml pins uvicorn's minor version, and
    tests/server/test_http_server.py shows whether a new one still fits. uvicorn's h11 parser needs
    less of this, but it puts no time limit on headers either, and a request costs 45% more.
    """

    def __init__(self, header_seconds: float, shedder: LoadShedder, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._header_seconds = header_seconds
        self._shedder = shedder
        # Whether the request that is arriving has been refused without the app.
        self._is_shed = False
        self._abort: asyncio.TimerHandle | None = None
        # Since the last byte of a body: headers, or the trailers that may follow its chunks.
        self._header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._abort = self.loop.call_later(self._header_seconds, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._header_bytes += len(data)
        self._parse(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self.transport.abort()
        # No request is under way: these are headers, or the rest of a body that was refused.
        is_idle = self.timeout_keep_alive_task is not None
        is_answered = self.cycle is None or self.cycle.response_complete
        if self._abort is None and is_answered and not is_idle:
            self._abort = self.loop.call_later(self._header_seconds, self.transport.abort)

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        if self.parser.should_upgrade():
            return
        if refusal := self._refusal():
            self._is_shed = True
            self.transport.write(refusal)
        else:
            super().on_headers_complete()

    def on_message_begin(self) -> None:
        self._unset_keepalive_if_required()  # of a shed request in the same bytes
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not self._is_shed:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._is_shed:
            self._is_shed = False
            self._stop_waiting()
            self.on_response_complete()
        elif not self.parser.should_upgrade():
            super().on_message_complete()

    def _refusal(self) -> bytes | None:
        """Only for a plain POST whose turn it is, from a client that reads its responses."""
        is_plain = (
            (self.cycle is None or self.cycle.response_complete)
            and not (self.expect_100_continue or self.flow.write_paused)
            and self.parser.get_method() == b"POST"
            and self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
        )
        return self._shedder.refusal_for(self.url, self.headers) if is_plain else None

    def _stop_waiting(self) -> None:
        if self._abort is not None:
            self._abort.cancel()
        self._abort, self._header_bytes = None, 0

    def _parse(self, data: bytes) -> None:
        """Java's client and `curl --http2` offer an upgrade, after which httptools skips the body.

        Such a request is parsed again without the offer.
        """
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                if b"upgrade" not in dict(self.headers):  # a CONNECT
                    break
                data = self._head_without_offer() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                break
        self.send_400_response("Invalid HTTP request received.")

    def _head_without_offer(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        fields = [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
        return b"\r\n".join([b"%b %b HTTP/%b" % (method, self.url, version), *fields, b"", b""])
