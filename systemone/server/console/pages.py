"""Serves the console's files from memory, with a CSP that allows nothing from outside."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Match, Route
from starlette.types import Scope

STATIC = Path(__file__).with_name("static")
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
POLICY = [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser itself then refuses to turn a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
]
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


class _PrefixWithoutSlash(Route):
    """Matches the path prefix without its last slash, where relative URLs would not resolve."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        bare = scope["type"] == "http" and scope["path"] == scope.get("root_path")
        return (Match.FULL if bare else Match.NONE), {}


def page_routes() -> list[Route]:
    files = {
        path.name: (path.read_bytes(), MEDIA_TYPES[path.suffix])
        for path in STATIC.iterdir()
        if path.suffix in MEDIA_TYPES
    }
    index = files.pop("index.html")

    async def page(request: Request) -> Response:
        return Response(index[0], headers=HEADERS, media_type=index[1])

    async def asset(request: Request) -> Response:
        if (file := files.get(request.path_params["name"])) is None:
            raise HTTPException(404)
        return Response(file[0], headers=HEADERS, media_type=file[1])

    async def add_slash(request: Request) -> Response:
        return RedirectResponse(f"{request.scope['root_path']}/")

    return [
        _PrefixWithoutSlash("/", add_slash, include_in_schema=False),
        Route("/", page, include_in_schema=False),
        Route("/console/{name}", asset, include_in_schema=False),
    ]
