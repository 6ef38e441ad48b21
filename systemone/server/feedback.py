"""The routes that label a decision, show it, delete it, list the audits, and report drift."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from systemone.protocol.context import RequestContext
from systemone.protocol.decode_feedback import check_audit_limit, decode_feedback
from systemone.protocol.feedback import DEFAULT_AUDITS
from systemone.server.auth import Authenticator
from systemone.server.bodies import BodyReader
from systemone.server.rate_limits import RateLimits
from systemone.server.responses import json_response
from systemone.service.drift.monitor import DriftMonitor
from systemone.service.feedback.access import Access
from systemone.service.feedback.service import FeedbackService
from systemone.service.service import Service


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
    ) -> None:
        self._service = service
        self._feedback = feedback
        self._drift = drift
        self._bodies = bodies
        self._auth = auth
        self._rate_limits = rate_limits

    def routes(self) -> list[Route]:
        return [
            Route("/v1/feedback", self._label, methods=["POST"]),
            Route("/v1/audits", self._audits),
            Route("/v1/drift", self._drift_report),
            Route("/v1/decisions/{decision_id}", self._decision, methods=["GET", "DELETE"]),
        ]

    async def _label(self, request: Request) -> Response:
        access, context = await self._authenticate(request)
        service = self._service
        refuse = service.settings.request.unknown_keys == "refuse"
        with self._bodies.memory(context) as memory:
            body = await self._bodies.read(request, context, memory, service.limits.text_bytes)
            feedback = await service.process_body(
                lambda: decode_feedback(body, refuse_unknown_keys=refuse), len(body), context
            )
            return json_response(await self._feedback.label(feedback, access))

    async def _audits(self, request: Request) -> Response:
        access, _ = await self._authenticate(request)
        limit = check_audit_limit(request.query_params.get("limit", DEFAULT_AUDITS))
        return json_response(await self._feedback.audits(access, limit))

    async def _drift_report(self, request: Request) -> Response:
        access, _ = await self._authenticate(request)
        access.require_reviewer("drift reports")  # they cover every account's traffic
        return json_response(self._drift.report())

    async def _decision(self, request: Request) -> Response:
        access, _ = await self._authenticate(request)
        decision_id = request.path_params["decision_id"]
        if request.method != "DELETE":
            return json_response(await self._feedback.show(decision_id, access))
        await self._feedback.delete(decision_id, access)
        return Response(status_code=204)

    async def _authenticate(self, request: Request) -> tuple[Access, RequestContext]:
        if caller := await self._auth.authenticate(request):
            self._rate_limits.count_account(request, caller)
        access = Access.of(caller, self._service.settings.feedback)
        return access, RequestContext(account=caller.account if caller else None)
