"""Receives request bodies, with limits on their size, their time and their total memory."""

import asyncio
import gc
from collections.abc import AsyncIterator
from functools import partial

from starlette.requests import ClientDisconnect, Request

from systemone.config.settings import MIB
from systemone.engines.scheduling.admission import Budget, Hold
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import too_large
from systemone.protocol.errors import SystemOneError
from systemone.server.compression import inflate
from systemone.server.state import BODY_COMPLETE, state_of
from systemone.service.service import Service

# The garbage collector counts objects, not bytes, so large bodies in cycles could pile up.
BYTES_PER_COLLECTION = 64 * MIB


class BodyReader:
    def __init__(self, service: Service) -> None:
        settings = service.settings.server
        self._workers = service.workers
        self._max_bytes = service.limits.body_bytes
        self._seconds = settings.upload_timeout_seconds
        self._budget = Budget(settings.max_buffered_bytes, "bytes of request bodies")
        self._uncollected = 0

    def memory(self, context: RequestContext) -> Hold:
        """For the `with` block during which a body counts against the memory budget."""
        return self._budget.hold(0, context)

    async def read(
        self, request: Request, context: RequestContext, memory: Hold, max_bytes: int | None = None
    ) -> bytes:
        """The inflated body."""
        body = await self._read(request, context, memory, max_bytes or self._max_bytes)
        self._uncollected += len(body)
        if self._uncollected > BYTES_PER_COLLECTION:
            self._uncollected = 0
            gc.collect()
        return body

    async def _read(
        self, request: Request, context: RequestContext, memory: Hold, limit: int
    ) -> bytes:
        state = state_of(request.scope)
        # Leading zeros can make the header too long for `int`.
        if float(state.request_headers.get(b"content-length", 0)) > limit:
            raise too_large("its size", limit)
        encoding = state.request_headers.get(b"content-encoding")
        if not encoding and BODY_COMPLETE in request.scope:  # the usual case, which needs no timer
            if (body := (await request.receive()).get("body")) is None:
                raise ClientDisconnect
            _count(len(body), limit, memory)
            return bytes(body)
        chunks: AsyncIterator[bytes] = request.stream()
        if encoding:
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
        _count(len(body), limit, memory)
    return bytes(body)


def _count(size: int, limit: int, memory: Hold) -> None:
    """Only what has arrived is counted, so that a stalled upload holds little."""
    if size > limit:
        raise too_large("its size", limit)
    if size > memory.amount:
        memory.grow(size + size // 4 - memory.amount)
