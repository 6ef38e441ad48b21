"""Receives a request's body, bounded in size, in time, and across all uploads."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from starlette.requests import Request

from systemone.protocol.context import RequestContext
from systemone.protocol.decode import too_large
from systemone.protocol.errors import SystemOneError
from systemone.protocol.limits import Limits
from systemone.runtime.service import Service
from systemone.scheduling.admission import Budget
from systemone.server.compression import inflate
from systemone.server.multipart import decode_multipart
from systemone.tasks.base import Decoded

T = TypeVar("T")


def declared_bytes(request: Request) -> float:
    """Content-Length, which leading zeros can make too long for `int`."""
    return float(request.scope["exchange"].received.get(b"content-length", 0))


def context_of(request: Request) -> RequestContext:
    context: RequestContext = request.scope.get("context") or RequestContext()
    return context


class Bodies:
    def __init__(self, service: Service) -> None:
        settings = service.settings.server
        self._service = service
        self._limit = service.limits.body_bytes
        self._seconds = settings.upload_timeout_seconds
        self._budget = Budget(settings.max_buffered_bytes, "bytes of request bodies")

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[bytes]:
        """The inflated body, which counts against the server's memory until the block ends."""
        headers = request.scope["exchange"].received
        if declared_bytes(request) > self._limit:
            raise too_large("its size", self._limit)
        chunks: AsyncIterator[bytes] = request.stream()
        if encoding := headers.get(b"content-encoding"):
            chunks = inflate(chunks, encoding, self._limit)
        with ExitStack() as held:
            yield await self._receive(request, chunks, held)

    async def decode(self, request: Request, body: bytes) -> Decoded[Any]:
        """A body in System One's own dialect."""
        content_type = request.scope["exchange"].received.get(b"content-type", b"")
        if not content_type.lower().startswith(b"multipart/form-data"):
            return await self._service.decode(body, context_of(request))
        decoded = await self.read(request, partial(decode_multipart, content_type), body)
        self._service.check(decoded)
        return decoded

    async def read(
        self, request: Request, decoder: Callable[[bytes, Limits, bool], T], body: bytes
    ) -> T:
        """Run a decoder, which is told the limits and whether to refuse unknown keys."""
        refuse = self._service.settings.request.unknown_keys == "refuse"
        work = partial(decoder, body, self._service.limits, refuse)
        return await self._service.process_body(work, len(body), context_of(request))

    async def _receive(
        self, request: Request, chunks: AsyncIterator[bytes], held: ExitStack
    ) -> bytes:
        body, reserved = bytearray(), 0
        try:
            async with asyncio.timeout(self._seconds):
                async for chunk in chunks:
                    body += chunk
                    if len(body) > self._limit:
                        raise too_large("its size", self._limit)
                    # Only what has arrived is counted, so that a stalled upload holds little.
                    if len(body) > reserved:
                        more = len(body) + len(body) // 4 - reserved
                        held.enter_context(self._budget.hold(more, context_of(request)))
                        reserved += more
        except TimeoutError as error:
            request.scope["exchange"].headers["Connection"] = "close"
            message = f"body: did not arrive within {self._seconds:g} seconds; send it faster"
            raise SystemOneError("REQUEST_TIMEOUT", message) from error
        return bytes(body)
