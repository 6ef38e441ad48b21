"""Inflates a zstd or gzip body in small steps, so that it can be stopped at its size limit."""

import sys
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Protocol, TypeAlias

from systemone.protocol.decode import too_large
from systemone.protocol.errors import invalid, shorten

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STEP_BYTES = 512 * 1024
# Only the first step runs on the event loop. Most bodies need no other.
INLINE_BYTES = 64 * 1024
# Both formats allow one stream after another. Empty ones would cost time and never reach a limit.
MAX_STREAMS = 1_000

# Runs a function off the event loop; it is also told the bytes to handle.
InThread: TypeAlias = Callable[[Callable[[], bytes], int], Awaitable[bytes]]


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
