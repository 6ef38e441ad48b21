"""Receives request bodies, with limits on their size, their time and their total memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial

from starlette.requests import Request

from systemone.protocol.context import RequestContext
from systemone.protocol.decode import too_large
from systemone.protocol.errors import SystemOneError
from systemone.runtime.service import Service
from systemone.scheduling.admission import Budget
from systemone.server.compression import inflate
from systemone.server.state import state_of


class BodyReader:
    def __init__(self, service: Service) -> None:
        settings = service.settings.server
        self._workers = service.workers
        self._max_bytes = service.limits.body_bytes
        self._seconds = settings.upload_timeout_seconds
        self._budget = Budget(settings.max_buffered_bytes, "bytes of request bodies")

    @asynccontextmanager
    async def read(
        self, request: Request, context: RequestContext, max_bytes: int | None = None
    ) -> AsyncIterator[bytes]:
        """The inflated body, which counts against the memory budget until the block ends."""
        state, limit = state_of(request.scope), max_bytes or self._max_bytes
        # Leading zeros can make the header too long for `int`.
        if float(state.request_headers.get(b"content-length", 0)) > limit:
            raise too_large("its size", limit)
        chunks: AsyncIterator[bytes] = request.stream()
        if encoding := state.request_headers.get(b"content-encoding"):
            chunks = inflate(chunks, encoding, limit, partial(self._workers.run, context=context))
        body, reserved = bytearray(), 0
        with ExitStack() as held:
            try:
                async with asyncio.timeout(self._seconds):
                    async for chunk in chunks:
                        body += chunk
                        if len(body) > limit:
                            raise too_large("its size", limit)
                        # Only what has arrived is counted, so that a stalled upload holds little.
                        if len(body) > reserved:
                            more = len(body) + len(body) // 4 - reserved
                            held.enter_context(self._budget.hold(more, context))
                            reserved += more
            except TimeoutError as error:
                state.response_headers["Connection"] = "close"
                message = f"body: did not arrive within {self._seconds:g} seconds; send it faster"
                raise SystemOneError("REQUEST_TIMEOUT", message) from error
            whole = bytes(body)
            body.clear()
            yield whole
