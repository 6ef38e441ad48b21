"""Lets the pages of `server.allowed_origins` read our replies."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from systemone.server.origins import allowed_origins
from systemone.settings import ServerSettings


def with_cors(app: ASGIApp, settings: ServerSettings) -> ASGIApp:
    if not settings.allowed_origins:
        return app
    return CORSMiddleware(
        app, allow_origins=allowed_origins(settings), allow_methods=["*"], allow_headers=["*"]
    )
