"""The servers under test: where each one is, what it says about itself, and connections to it."""

import asyncio
import itertools
import re
import ssl
from collections.abc import Sequence
from typing import cast

import httptools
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


class HttpReply(msgspec.Struct, frozen=True):
    status: int
    body: bytes


class BareConnection(asyncio.Protocol):
    """Bare HTTP/1.1, one request at a time. General clients cost more than a fast server does."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._response: asyncio.Future[HttpReply] | None = None
        self._chunks: list[bytes] = []

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def send(self, head: bytes, body: bytes) -> asyncio.Future[HttpReply]:
        self._response = asyncio.get_running_loop().create_future()
        self._transport.write(head + body)
        return self._response

    def close(self) -> None:
        self._transport.abort()

    def _fail(self, error: OSError) -> None:
        if self._response and not self._response.done():
            self._response.set_exception(error)
        self.close()

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(ConnectionError(f"the response is not HTTP: {error}"))

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(ConnectionError("the server closed the connection before it had answered"))

    # Called by the parser.

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        response = HttpReply(self._parser.get_status_code(), b"".join(self._chunks))
        self._chunks.clear()
        if response.status < 200:  # an interim response; the real one follows
            return
        if self._response and not self._response.done():
            self._response.set_result(response)
        if not self._parser.should_keep_alive():
            self.close()


class Pool:
    """Connections to one server: as many as there are requests in flight."""

    def __init__(self, server: Server) -> None:
        url = server.at(ROUTE)
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._host = url.raw_host.decode()
        self._port = url.port or (443 if self._tls else 80)
        self._idle: list[BareConnection] = []
        headers = {"Host": url.netloc.decode(), "Content-Type": "application/json"} | server.headers
        lines = [f"POST {url.raw_path.decode()} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._head = "\r\n".join([*lines, "Content-Length: "]).encode()

    async def open(self, connections: int) -> None:
        """Connect in advance, to keep handshakes out of the latencies."""
        while len(self._idle) < connections:
            self._idle.append(await self._connect())

    async def post(self, body: bytes) -> HttpReply:
        connection = self._take_idle() or await self._connect()
        try:
            response = await connection.send(b"%b%d\r\n\r\n" % (self._head, len(body)), body)
        except BaseException:
            # Hanging up lets the server drop the work, and no late answer meets the next request.
            connection.close()
            raise
        self._idle.append(connection)
        return response

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take_idle(self) -> BareConnection | None:
        while self._idle:
            if (connection := self._idle.pop()).is_open:
                return connection
        return None

    async def _connect(self) -> BareConnection:
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(
            BareConnection, self._host, self._port, ssl=self._tls
        )
        return connection
