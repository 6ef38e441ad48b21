"""The servers under test: where each one is, and what it says about itself."""

import itertools
import re
import ssl
from collections.abc import Sequence

import httpx2
import msgspec

from systemone.protocol.errors import SetupError

ROUTE = "/v1/systemone"
_NAMED_URL = re.compile(r"(?:(?P<name>[^=/]+)=)?(?P<url>.*)", re.DOTALL)
_PROBE_SECONDS = 10


class Server(msgspec.Struct, frozen=True):
    name: str
    url: httpx2.URL  # without the route
    key: str = ""

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def at(self, route: str) -> httpx2.URL:
        return httpx2.URL(str(self.url).rstrip("/") + route)


class ServerFacts(msgspec.Struct, frozen=True):
    name: str
    url: str
    version: str | None
    models: list[str]


def parse_servers(arguments: Sequence[str], keys: Sequence[str] = ()) -> list[Server]:
    """Servers from `URL` or `NAME=URL` arguments, with one key for all or one for each."""
    keys = [key.strip() for key in keys or [""]]
    if not all(key.isascii() and key.isprintable() for key in keys):
        raise SetupError("A key holds a line break or a non-ASCII character. Copy it again.")
    if len(keys) not in (1, len(arguments)):
        raise SetupError("Give one --key for all servers, or one for each --url, in their order.")
    servers = list(map(_parse_server, arguments, itertools.cycle(keys)))
    if len({server.name for server in servers}) < len(servers):
        raise SetupError("Two servers have the same name. Tell them apart with --url NAME=URL.")
    return servers


def _parse_server(argument: str, key: str) -> Server:
    parts = _NAMED_URL.fullmatch(argument)
    assert parts, "the pattern matches any text"
    remedy = "Write it like http://127.0.0.1:8000 or NAME=https://example.com/prefix."
    try:
        url = httpx2.URL(parts["url"].rstrip("/").removesuffix(ROUTE))
    except httpx2.InvalidURL as error:
        raise SetupError(f"{argument} is not a URL: {error}. {remedy}") from error
    if url.userinfo:
        raise SetupError("A URL cannot hold a user name or password. Pass the key with --key.")
    is_address = url.host and (url.port or 0) < 2**16 and not (url.query or url.fragment)
    if url.scheme not in ("http", "https") or not is_address:
        raise SetupError(f"{argument} is not the http or https URL of a server. {remedy}")
    return Server(parts["name"] or url.netloc.decode() + url.path.rstrip("/"), url, key)


def probe(server: Server) -> ServerFacts:
    """Ask for the server's version and models, and stop the run if nothing answers."""
    # The load goes straight to the server, so the probe ignores proxy settings too.
    with httpx2.Client(
        headers=server.headers,
        timeout=_PROBE_SECONDS,
        verify=ssl.create_default_context(),
        trust_env=False,
    ) as client:
        try:
            # systemone has its version on the first route, and vLLM on the second.
            about = _get(client, server.at("/healthz")) or _get(client, server.at("/version"))
            listing = _get(client, server.at("/v1/models"))
        except httpx2.HTTPError as error:
            raise SetupError(
                f"Cannot reach {server.url}: {error}. Start the server, or correct --url."
            ) from error
    models = [model.id for model in listing.data] if listing else []
    return ServerFacts(server.name, str(server.url), about.version if about else None, models)


class _Model(msgspec.Struct):
    id: str


class _About(msgspec.Struct):
    version: str | None = None
    data: list[_Model] = []


def _get(client: httpx2.Client, url: httpx2.URL) -> _About | None:
    response = client.get(url)
    try:
        return msgspec.json.decode(response.content, type=_About) if response.is_success else None
    except ValueError:
        return None
