"""What every route that runs a model does, whichever dialect it speaks."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct, structs
from starlette.requests import Request
from starlette.responses import Response

from systemone.accounts.keyring import Caller
from systemone.monitoring.metrics import Metrics
from systemone.protocol.context import RequestContext
from systemone.runtime.service import Service
from systemone.server.bodies import Bodies
from systemone.server.cancellation import time_limit, while_connected
from systemone.server.gate import Gate
from systemone.server.metering import Meter, idempotency_key
from systemone.tasks.base import Decoded

CREDITS = "X-System-One-Credits"


class Job(Struct):
    """A request in our own terms, and how to put its response in the caller's."""

    decoded: Decoded[Any]
    present: Callable[[Any], object] = lambda response: response


Dialect: TypeAlias = Callable[[Request, bytes], Awaitable[Job]]
Identify: TypeAlias = Callable[[Request], Awaitable[Caller | None]]


class Answering:
    def __init__(
        self, service: Service, bodies: Bodies, metrics: Metrics, gate: Gate, meter: Meter
    ) -> None:
        self._service = service
        self._bodies = bodies
        self._metrics = metrics
        self._gate = gate
        self._meter = meter

    def endpoint(
        self, dialect: Dialect, identify: Identify | None = None
    ) -> Callable[[Request], Awaitable[Response]]:
        """Callers are known by their Bearer header, unless `identify` knows them otherwise."""

        async def respond(request: Request) -> Response:
            caller = await (identify or self._gate.identify)(request)
            if caller is not None:
                request.scope["exchange"].headers[CREDITS] = "0"
                if caller.rate is not None:
                    self._gate.count(request.scope, caller.account, caller.rate)
            return Response(
                await self._reply(request, dialect, caller), media_type="application/json"
            )

        return respond

    async def _reply(self, request: Request, dialect: Dialect, caller: Caller | None) -> bytes:
        seconds = time_limit(request, self._service.settings.request.total_timeout_seconds)
        key = idempotency_key(request)
        context = request.scope["context"] = RequestContext(
            request_id=request.scope["exchange"].request_id,
            account=caller.account if caller else None,
            cache_salt=caller.cache_salt if caller else None,
        )
        async with self._bodies.received(request) as body:
            job = await dialect(request, body)
            # With a key, the work goes on after a hang-up: the retry will collect it.
            work = functools.partial(self._work, job, context, request if key is None else None)
            if caller is None and key is None:
                return (await work(seconds))[0]
            ticket = await self._meter.ticket(request, caller, job.decoded, key)
            metered = caller is not None and caller.metered
            reply = await self._meter.run(request, ticket, work, seconds, metered=metered)
        exchange = request.scope["exchange"]
        exchange.request_id = reply.request_id
        if caller is not None:
            exchange.headers[CREDITS] = str(reply.charge)
        if reply.replayed:
            exchange.headers["X-Idempotency-Replayed"] = "true"
        return reply.body

    async def _work(
        self, job: Job, context: RequestContext, watched: Request | None, seconds: float
    ) -> tuple[bytes, int]:
        context = structs.replace(context, timeout_seconds=seconds)
        answer = self._service.answer(job.decoded, context)
        response = await (answer if watched is None else while_connected(watched, answer))
        self._metrics.count_answers(response)
        return msgspec.json.encode(job.present(response)), response.usage.input_tokens
