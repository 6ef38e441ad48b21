"""Receives a request's body, bounded in size, in time, and across all uploads."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from starlette.requests import Request

from systemone.admission import Room
from systemone.decode import Decoded, too_large
from systemone.errors import SystemOneError, invalid
from systemone.service import Service


class Bodies:
    def __init__(self, service: Service) -> None:
        settings = service.settings.server
        self._service = service
        self._limit = service.limits.body_bytes
        self._seconds = settings.upload_timeout_seconds
        self._room = Room(settings.max_buffered_bytes, "request bodies")

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[bytes]:
        """The body, which counts against the server's memory until the block ends."""
        headers = request.scope["exchange"].received
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise invalid("Content-Encoding", "is not supported; send the body as it is")
        if int(headers.get(b"content-length", 0)) > self._limit:
            raise too_large("its size", self._limit)
        with ExitStack() as held:
            yield await self._receive(request, held)

    async def decode(self, request: Request, body: bytes) -> Decoded:
        """A body in System One's own dialect."""
        return await self._service.decode(body)

    async def _receive(self, request: Request, held: ExitStack) -> bytes:
        body, reserved = bytearray(), 0
        try:
            async with asyncio.timeout(self._seconds):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self._limit:
                        raise too_large("its size", self._limit)
                    # Room follows what has arrived, so that a stalled upload holds little.
                    if len(body) > reserved:
                        more = len(body) + len(body) // 4 - reserved
                        held.enter_context(self._room.hold(more))
                        reserved += more
        except TimeoutError as error:
            request.scope["exchange"].headers["Connection"] = "close"
            message = f"body: did not arrive within {self._seconds:g} seconds; send it faster"
            raise SystemOneError("REQUEST_TIMEOUT", message) from error
        return bytes(body)
