"""The routes that label a decision, show it, delete it, list the audits, and report drift."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.protocol.feedback import DEFAULT_AUDITS, check_audit_limit, decode_feedback
from systemone.server.auth import Authenticator, bearer_of
from systemone.server.bodies import BodyReader
from systemone.server.metering import Meter, RateLimits
from systemone.server.state import json_response
from systemone.service.drift.monitor import DriftMonitor
from systemone.service.feedback.labels import Access
from systemone.service.feedback.service import FeedbackService
from systemone.service.service import Service

Handler: TypeAlias = Callable[[Request, Access, RequestContext], Awaitable[Response]]


class FeedbackRoutes:
    """They cost no credits, and count against an account's rate limit."""

    def __init__(
        self,
        service: Service,
        feedback: FeedbackService,
        drift: DriftMonitor,
        bodies: BodyReader,
        auth: Authenticator,
        rate_limits: RateLimits,
        meter: Meter,
    ) -> None:
        self._service = service
        self._feedback = feedback
        self._drift = drift
        self._bodies = bodies
        self._auth = auth
        self._rate_limits = rate_limits
        self._meter = meter

    def routes(self) -> list[Route]:
        return [
            self._route("/v1/feedback", self._label, "POST"),
            self._route("/v1/audits", self._audits, "GET"),
            self._route("/v1/drift", self._drift_report, "GET"),
            self._route("/v1/decisions/{decision_id}", self._decision, "GET", "DELETE"),
        ]

    def _route(self, path: str, handle: Handler, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            caller, started = await self._auth.authenticate(request), time.perf_counter()
            access = self._auth.access(caller, has_token=self._auth.is_token(bearer_of(request)))
            if caller is None:
                return await handle(request, access, RequestContext())
            try:
                if caller.rate is not None:
                    await self._rate_limits.count_account(request, caller.account, caller.rate)
                return await handle(request, access, RequestContext(account=caller.account))
            except SystemOneError as error:
                ms = (time.perf_counter() - started) * 1000
                await self._meter.record_refusal(request, caller, error.code, ms)
                raise

        return Route(path, endpoint, methods=list(methods))

    async def _label(self, request: Request, access: Access, context: RequestContext) -> Response:
        service = self._service
        refuse = service.settings.request.unknown_keys == "refuse"
        with self._bodies.memory(context) as memory:
            body = await self._bodies.read(request, context, memory, service.limits.text_bytes)
            feedback = await service.process_body(
                lambda: decode_feedback(body, refuse_unknown_keys=refuse), len(body), context
            )
            return json_response(await self._feedback.label(feedback, access))

    async def _audits(self, request: Request, access: Access, _: RequestContext) -> Response:
        limit = check_audit_limit(request.query_params.get("limit", DEFAULT_AUDITS))
        return json_response(await self._feedback.audits(access, limit))

    async def _drift_report(self, request: Request, access: Access, _: RequestContext) -> Response:
        access.require_reviewer("drift reports")  # they cover every account's traffic
        return json_response(self._drift.report())

    async def _decision(self, request: Request, access: Access, _: RequestContext) -> Response:
        decision_id = request.path_params["decision_id"]
        if request.method != "DELETE":
            return json_response(await self._feedback.show(decision_id, access))
        await self._feedback.delete(decision_id, access)
        return Response(status_code=204)
