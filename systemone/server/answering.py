"""What every route that runs a model does, whichever dialect it speaks."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from systemone.decode import Decoded
from systemone.errors import invalid
from systemone.server.bodies import Bodies
from systemone.server.metrics import Metrics
from systemone.server.replies import json_reply
from systemone.service import Service

T = TypeVar("T")


class Job(Struct):
    """A request in our own terms, and how to put its response in the caller's."""

    decoded: Decoded
    present: Callable[[Any], object] = lambda response: response


Dialect: TypeAlias = Callable[[Request, bytes], Awaitable[Job]]


class Answering:
    def __init__(self, service: Service, bodies: Bodies, metrics: Metrics) -> None:
        self._service = service
        self._bodies = bodies
        self._metrics = metrics

    def endpoint(self, dialect: Dialect) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            seconds = _time_limit(request)
            async with self._bodies.received(request) as body:
                job = await dialect(request, body)
                work = self._service.answer(job.decoded, seconds=seconds)
                response = await while_connected(request, work)
            self._metrics.count_answers(response)
            return json_reply(job.present(response))

        return respond


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Starlette lets a handler run on after its client has hung up. This cancels it."""
    try:
        async with asyncio.timeout(None) as patience:

            async def watch() -> None:
                await request.receive()  # after the body, the only message left is a disconnect
                patience.reschedule(0)

            watcher = asyncio.create_task(watch())
            try:
                return await work
            finally:
                watcher.cancel()
    except TimeoutError as error:
        raise ClientDisconnect from error


def _time_limit(request: Request) -> float | None:
    if (header := request.scope["exchange"].received.get(b"x-timeout-ms")) is None:
        return None
    try:
        if (milliseconds := float(header)) > 0:
            return milliseconds / 1000
    except ValueError:
        pass
    raise invalid("X-Timeout-Ms", "must be a number of milliseconds above 0")
