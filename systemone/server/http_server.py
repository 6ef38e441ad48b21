"""Configures uvicorn: the socket and TLS."""

import contextlib
import socket
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from systemone.config.settings import ServerSettings
from systemone.protocol.errors import SetupError
from systemone.server.http_protocol import protocol_class


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        """Binds at once, so that a port in use is reported before a model loads."""
        config = uvicorn.Config(
            app,
            http=protocol_class(settings.upload_timeout_seconds),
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
