"""Lets the pages of `server.allowed_origins` read our responses."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from systemone.config.settings import ServerSettings
from systemone.server.middleware.origins import allowed_origins


def with_cors(app: ASGIApp, settings: ServerSettings) -> ASGIApp:
    if not settings.allowed_origins:
        return app
    # Never with credentials: a page sends a key, and cannot use the console's cookie.
    return CORSMiddleware(
        app,
        allow_origins=allowed_origins(settings),
        allow_methods=["*"],
        allow_headers=["*"],
        # The SDKs read Retry-After and the request id.
        expose_headers=["*"],
        # Chrome asks for this before a public page may call a private address.
        allow_private_network=True,
    )
