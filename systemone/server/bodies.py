"""Receives and inflates request bodies, with limits on their size, time and total memory."""

import asyncio
import sys
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Protocol, TypeAlias

from starlette.requests import Request

from systemone.engines.scheduling.admission import Budget, Hold
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import too_large
from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.server.state import state_of
from systemone.service.service import Service

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# A compressed body is inflated in steps, so that it can be stopped at its size limit.
STEP_BYTES = 512 * 1024
# Only the first step runs on the event loop. Most bodies need no other.
INLINE_BYTES = 64 * 1024
# Both formats allow one stream after another. Empty ones would cost time and never reach a limit.
MAX_STREAMS = 1_000

# Runs a function off the event loop; it is also told the bytes to handle.
InThread: TypeAlias = Callable[[Callable[[], bytes], int], Awaitable[bytes]]


class BodyReader:
    def __init__(self, service: Service) -> None:
        settings = service.settings.server
        self._workers = service.workers
        self._max_bytes = service.limits.body_bytes
        self._seconds = settings.upload_timeout_seconds
        self._budget = Budget(settings.max_buffered_bytes, "bytes of request bodies")

    def memory(self, context: RequestContext) -> Hold:
        """For the `with` block during which a body counts against the memory budget."""
        return self._budget.hold(0, context)

    async def read(
        self, request: Request, context: RequestContext, memory: Hold, max_bytes: int | None = None
    ) -> bytes:
        """The inflated body."""
        limit = max_bytes or self._max_bytes
        state = state_of(request.scope)
        # Leading zeros can make the header too long for `int`.
        if float(state.request_headers.get(b"content-length", 0)) > limit:
            raise too_large("its size", limit)
        chunks: AsyncIterator[bytes] = request.stream()
        if encoding := state.request_headers.get(b"content-encoding"):
            chunks = inflate(chunks, encoding, limit, partial(self._workers.run, context=context))
        try:
            async with asyncio.timeout(self._seconds):
                return await _join(chunks, limit, memory)
        except TimeoutError as error:
            state.response_headers["Connection"] = "close"
            message = f"body: did not arrive within {self._seconds:g} seconds; send it faster"
            raise SystemOneError("REQUEST_TIMEOUT", message) from error


async def _join(chunks: AsyncIterator[bytes], limit: int, memory: Hold) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise too_large("its size", limit)
        # Only what has arrived is counted, so that a stalled upload holds little.
        if len(body) > memory.amount:
            memory.grow(len(body) + len(body) // 4 - memory.amount)
    return bytes(body)


class Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


DECOMPRESSORS: dict[str, Callable[[], Decompressor]] = {
    "zstd": zstd.ZstdDecompressor,
    "gzip": lambda: zlib.decompressobj(wbits=16 + zlib.MAX_WBITS),
}


def inflate(
    chunks: AsyncIterator[bytes], header: bytes, limit: int, in_thread: InThread
) -> AsyncIterator[bytes]:
    """`header` is the Content-Encoding. `limit` bounds what goes in; the caller, what comes out."""
    encoding = header.decode("latin-1").strip().lower()
    if encoding == "identity":
        return chunks
    if encoding not in DECOMPRESSORS:
        problem = f"`{shorten(encoding)}` is not supported; use zstd or gzip, or none"
        raise invalid("Content-Encoding", problem)
    return _inflate(chunks, encoding, limit, in_thread)


async def _inflate(
    chunks: AsyncIterator[bytes], encoding: str, limit: int, in_thread: InThread
) -> AsyncIterator[bytes]:
    stream, streams, received = DECOMPRESSORS[encoding](), 1, 0
    inline = True
    async for data in chunks:
        if (received := received + len(data)) > limit:
            raise too_large("its size", limit)
        holds_more = False
        while data or holds_more:
            if stream.eof:
                if (streams := streams + 1) > MAX_STREAMS:
                    raise invalid("body", f"has over {MAX_STREAMS:,} {encoding} streams; send one")
                stream = DECOMPRESSORS[encoding]()
            size = INLINE_BYTES if inline else STEP_BYTES
            step = partial(stream.decompress, data, size)
            try:
                piece = step() if inline else await in_thread(step, size)
            except (zlib.error, zstd.ZstdError) as error:
                remedy = "compress it as Content-Encoding says, or leave that header out"
                raise invalid("body", f"is not valid {encoding} ({error}); {remedy}") from error
            yield piece
            # zlib hands back the input that it has not reached; zstd keeps it.
            data = stream.unused_data if stream.eof else getattr(stream, "unconsumed_tail", b"")
            holds_more, inline = len(piece) == size and not stream.eof, False
    if not stream.eof:
        raise invalid("body", f"its {encoding} stream is cut off; send the whole of it")
