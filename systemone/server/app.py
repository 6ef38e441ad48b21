"""Builds the ASGI application from the routes and the middleware."""

from starlette.applications import Starlette
from starlette.types import ASGIApp

from systemone.server.auth import Authenticator
from systemone.server.bodies import BodyReader
from systemone.server.console.auth import SessionAuthenticator
from systemone.server.console.endpoints import Console
from systemone.server.console.pages import page_routes
from systemone.server.console.review import ReviewEndpoints
from systemone.server.feedback import FeedbackRoutes
from systemone.server.inference import InferenceHandler
from systemone.server.metering import Meter
from systemone.server.metrics import Metrics
from systemone.server.middleware.cors import with_cors
from systemone.server.middleware.errors import ErrorMiddleware
from systemone.server.middleware.origins import OriginMiddleware
from systemone.server.middleware.request_log import RequestLogMiddleware
from systemone.server.rate_limits import RateLimits
from systemone.server.routes import inference_routes, status_routes
from systemone.service.accounts.service import AccountService
from systemone.service.drift.metrics import DriftCollector
from systemone.service.drift.monitor import DriftMonitor
from systemone.service.feedback.metrics import AuditCollector
from systemone.service.feedback.service import FeedbackService
from systemone.service.feedback.store import DecisionStore
from systemone.service.service import Service


class App(Starlette):
    """Starlette's default middleware is replaced, because its errors are not our JSON bodies."""

    def __init__(self, service: Service) -> None:
        self._settings = service.settings
        self._metrics = metrics = Metrics(service)
        self.accounts = accounts = AccountService(service.settings)
        self.decisions = DecisionStore(service.settings, is_server=True)
        metrics.register(AuditCollector(service, self.decisions))
        feedback = FeedbackService(service, self.decisions)
        self.drift = DriftMonitor(service)
        metrics.register(DriftCollector(self.drift))
        self.auth = auth = Authenticator(accounts.key_cache, service.settings)
        rate_limits = RateLimits()
        bodies, meter = BodyReader(service), Meter(service, accounts)
        inference = InferenceHandler(service, bodies, rate_limits, meter, metrics)
        sessions = SessionAuthenticator(accounts, auth)
        feedback_routes = FeedbackRoutes(
            service, feedback, self.drift, bodies, auth, rate_limits, meter
        )
        super().__init__(
            routes=[
                *inference_routes(inference, auth),
                *feedback_routes.routes(),
                *status_routes(service, accounts, rate_limits, metrics),
                *Console(service, bodies, accounts, auth).routes(inference),
                *ReviewEndpoints(service, self.decisions, self.drift, bodies, sessions).routes(),
                *page_routes(),
            ]
        )
        self.router.redirect_slashes = False

    def build_middleware_stack(self) -> ASGIApp:
        server = self._settings.server
        app = OriginMiddleware(with_cors(ErrorMiddleware(self.router), server), server)
        return RequestLogMiddleware(app, self._settings, self._metrics)
