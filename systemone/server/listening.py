"""uvicorn, set up for this server: the socket, TLS, and a limit on slow headers."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from systemone.errors import SetupError
from systemone.settings import ServerSettings

MAX_HEADER_BYTES = 64 * 1024


class Listener(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        """Binds at once, so that a port in use is reported before a model loads."""
        config = uvicorn.Config(
            app,
            http=_bounded_protocol(settings.upload_timeout_seconds),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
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

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would close the socket at once, and end with the signal's exit status."""
        yield


def _bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error


def _bounded_protocol(seconds: float) -> type[HttpToolsProtocol]:
    class BoundedHeaders(HttpToolsProtocol):
        """uvicorn waits for ever for a request's headers, and keeps any amount of them."""

        _deadline: asyncio.TimerHandle | None = None
        _in_headers = False
        _header_bytes = 0

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._deadline = self.loop.call_later(seconds, transport.abort)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self._in_headers:
                self._header_bytes += len(data)
                if self._header_bytes > MAX_HEADER_BYTES:
                    self.transport.abort()
            # No request is under way: these are headers, or the rest of a body that was refused.
            if self._deadline is None and self.cycle is not None and self.cycle.response_complete:
                self._deadline = self.loop.call_later(seconds, self.transport.abort)

        def on_message_begin(self) -> None:
            self._in_headers = True
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._stop_waiting()
            super().on_headers_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_waiting()
            super().connection_lost(exc)

        def _stop_waiting(self) -> None:
            if self._deadline is not None:
                self._deadline.cancel()
            self._deadline, self._header_bytes, self._in_headers = None, 0, False

    return BoundedHeaders
