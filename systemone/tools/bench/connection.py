"""A bare HTTP/1.1 client. General clients cost more per request than a fast server does."""

import asyncio
import ssl
from typing import cast

import httptools
import msgspec

from systemone.tools.bench.servers import ROUTE, Server


class HttpReply(msgspec.Struct, frozen=True):
    status: int
    body: bytes


class Connection(asyncio.Protocol):
    """One kept-alive connection, with one request on it at a time."""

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
        self._idle: list[Connection] = []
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

    def _take_idle(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).is_open:
                return connection
        return None

    async def _connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(
            Connection, self._host, self._port, ssl=self._tls
        )
        return connection
