"""The ASGI application: every route, inside the middleware."""

from functools import cache

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from systemone.protocol.schema import Health, Readiness
from systemone.server.auth import Authenticator
from systemone.server.bodies import BodyReader
from systemone.server.console.auth import SessionAuthenticator
from systemone.server.console.endpoints import Console
from systemone.server.console.pages import page_routes
from systemone.server.console.review import ReviewEndpoints
from systemone.server.dialects import DIALECTS
from systemone.server.feedback import FeedbackRoutes
from systemone.server.inference import InferenceHandler
from systemone.server.metering import Meter, RateLimits
from systemone.server.metrics import CONTENT_TYPE, Metrics
from systemone.server.middleware import with_middleware
from systemone.server.openapi import document
from systemone.server.shedding import LoadShedder
from systemone.server.state import json_response, state_of
from systemone.service.accounts.service import AccountService
from systemone.service.backup import check_moved
from systemone.service.drift.metrics import DriftCollector
from systemone.service.drift.monitor import DriftMonitor
from systemone.service.feedback.service import AuditCollector, FeedbackService
from systemone.service.feedback.store import DecisionStore
from systemone.service.service import Service
from systemone.version import VERSION


class App(Starlette):
    """Starlette's default middleware is replaced, because its errors are not our JSON bodies."""

    def __init__(self, service: Service) -> None:
        check_moved(service.settings)
        self._settings = service.settings
        self._metrics = metrics = Metrics(service)
        self.accounts = accounts = AccountService(service.settings)
        self.decisions = DecisionStore(service.settings, is_server=True)
        metrics.register(AuditCollector(service, self.decisions))
        feedback = FeedbackService(service, self.decisions)
        self.drift = DriftMonitor(service)
        metrics.register(DriftCollector(self.drift))
        self.auth = auth = Authenticator(accounts.key_cache, service.settings)
        rate_limits = RateLimits(accounts)
        bodies, meter = BodyReader(service), Meter(service, accounts)
        self.shedder = LoadShedder(metrics)
        inference = InferenceHandler(service, bodies, rate_limits, meter, metrics, self.shedder)
        sessions = SessionAuthenticator(accounts, auth)
        feedback_routes = FeedbackRoutes(
            service, feedback, self.drift, bodies, auth, rate_limits, meter
        )
        super().__init__(
            routes=[
                *(
                    Route(it.path, inference.endpoint(it, auth.authenticate), methods=["POST"])
                    for it in DIALECTS
                ),
                *feedback_routes.routes(),
                *_status_routes(service, accounts, auth, rate_limits, metrics),
                *Console(service, bodies, accounts, auth).routes(inference),
                *ReviewEndpoints(service, self.decisions, self.drift, bodies, sessions).routes(),
                *page_routes(),
            ]
        )
        self.router.redirect_slashes = False

    def build_middleware_stack(self) -> ASGIApp:
        return with_middleware(self.router, self._settings, self._metrics)


def _status_routes(
    service: Service,
    accounts: AccountService,
    auth: Authenticator,
    rate_limits: RateLimits,
    metrics: Metrics,
) -> list[Route]:
    async def models(request: Request) -> Response:
        if accounts.key_cache.keys_on:
            rate_limits.count_address(request)
        listed = service.list_models()
        if await auth.recognise(request) is None:
            for card in listed.models:
                card.questions = None  # their words are the owner's, and only a key can ask them
        return json_response(listed)

    async def healthz(request: Request) -> Response:
        return json_response(Health("ok", VERSION))

    async def readyz(request: Request) -> Response:
        if service.ready and accounts.ready:
            return json_response(Readiness("ready"))
        state_of(request.scope).error_code = "BACKEND_NOT_READY"
        return json_response(Readiness("not_ready"), 503)

    async def prometheus(request: Request) -> Response:
        access = await auth.recognise(request)
        text = metrics.render(for_reviewer=access is not None and access.reviewer)
        return Response(text, media_type=CONTENT_TYPE)

    async def openapi(request: Request) -> Response:
        return Response(encoded_document(), media_type="application/json")

    encoded_document = cache(lambda: msgspec.json.encode(document(service.settings)))
    return [
        Route("/v1/models", models),
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/metrics", prometheus),
        Route("/openapi.json", openapi),
    ]
