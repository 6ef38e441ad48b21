"""The path of every request that runs a model, whichever dialect it came in."""

import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import TypeAlias

import msgspec
from msgspec import structs
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from systemone.engines.scheduling.concurrency import next_stage
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid
from systemone.server.bodies import BodyReader
from systemone.server.dialects.base import Dialect, ParsedRequest, RawRequest
from systemone.server.metering import CREDITS, Meter, RateLimits, idempotency_key
from systemone.server.metrics import Metrics
from systemone.server.shedding import LoadShedder
from systemone.server.state import CancelOnDisconnect, state_of
from systemone.service.accounts.registry import Caller
from systemone.service.service import Service

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]
Authenticate: TypeAlias = Callable[[Request], Awaitable[Caller | None]]


class InferenceHandler:
    def __init__(
        self,
        service: Service,
        bodies: BodyReader,
        rate_limits: RateLimits,
        meter: Meter,
        metrics: Metrics,
        shedder: LoadShedder,
    ) -> None:
        self._service = service
        self._settings = service.settings.request
        self._bodies = bodies
        self._rate_limits = rate_limits
        self._meter = meter
        self._metrics = metrics
        self._shedder = shedder

    def endpoint(self, dialect: Dialect, authenticate: Authenticate) -> Endpoint:
        async def respond(request: Request) -> Response:
            if caller := await authenticate(request):
                body = await self._handle_for_account(request, dialect, caller)
            else:
                body = await self._handle(request, dialect, None)
            await next_stage()
            return Response(body, media_type="application/json")

        return respond

    async def _handle_for_account(
        self, request: Request, dialect: Dialect, caller: Caller
    ) -> bytes:
        started = time.perf_counter()
        state_of(request.scope).response_headers[CREDITS] = "0"
        try:
            if caller.rate is not None:
                await self._rate_limits.count_account(request, caller.account, caller.rate)
            return await self._handle(request, dialect, caller)
        except ClientDisconnect:
            raise
        except Exception as error:
            code = error.code if isinstance(error, SystemOneError) else "INTERNAL_ERROR"
            ms = (time.perf_counter() - started) * 1000
            await self._meter.record_refusal(request, caller, code, ms)
            raise

    async def _handle(self, request: Request, dialect: Dialect, caller: Caller | None) -> bytes:
        state = state_of(request.scope)
        context = RequestContext(
            request_id=state.request_id,
            account=caller.account if caller else None,
            cache_salt=caller.cache_salt if caller else None,
            timeout_seconds=_timeout_seconds(request, self._settings.total_timeout_seconds),
        )
        key = idempotency_key(request)
        with (
            self._shedder.guard(request.scope, context.account),
            self._bodies.memory(context) as memory,
        ):
            body = await self._bodies.read(request, context, memory)
            content_type = state.request_headers.get(b"content-type", b"")
            await next_stage()
            parsed = await self._parse(dialect, body, content_type, context)
            # With a key, the work goes on after a disconnect, because the retry will collect it.
            work = partial(self._answer, parsed, context, request if key is None else None)
            if caller is None and key is None:
                return (await work(context.timeout_seconds))[0]
            reply = await self._meter.run(request, caller, key, parsed.decoded, context, work)
        state.request_id = reply.request_id
        if caller is not None:
            state.response_headers[CREDITS] = str(reply.charge)
        if reply.replayed:
            state.response_headers["X-Idempotency-Replayed"] = "true"
        return reply.body

    async def _parse(
        self, dialect: Dialect, body: bytes, content_type: bytes, context: RequestContext
    ) -> ParsedRequest:
        service = self._service
        raw = RawRequest(
            body, content_type, service.limits, self._settings.unknown_keys == "refuse"
        )
        parsed = await service.process_body(partial(dialect.parse, raw), len(body), context)
        service.check(parsed.decoded)
        await service.prepare(parsed.decoded, context)
        await next_stage()
        return parsed

    async def _answer(
        self,
        parsed: ParsedRequest,
        context: RequestContext,
        watched: Request | None,
        seconds: float,
    ) -> tuple[bytes, int]:
        context = structs.replace(
            context, timeout_seconds=seconds, question_names=parsed.question_names
        )
        with nullcontext() if watched is None else CancelOnDisconnect(watched):
            response = await self._service.answer(parsed.decoded, context)
        await next_stage()
        self._metrics.count_answers(response)
        return msgspec.json.encode(parsed.render(response)), response.usage.input_tokens


def _timeout_seconds(request: Request, max_seconds: float) -> float:
    if (header := state_of(request.scope).request_headers.get(b"x-timeout-ms")) is None:
        return max_seconds
    try:
        if (milliseconds := float(header)) > 0:
            return min(milliseconds / 1000, max_seconds)
    except ValueError:
        pass
    raise invalid("X-Timeout-Ms", "must be a number of milliseconds above 0")
