"""Puts the routes and the middleware together."""

from starlette.applications import Starlette
from starlette.types import ASGIApp

from systemone.accounts.office import AccountService
from systemone.monitoring.metrics import Metrics
from systemone.runtime.service import Service
from systemone.server.answering import Answering
from systemone.server.bodies import Bodies
from systemone.server.console.endpoints import Console
from systemone.server.console.pages import page_routes
from systemone.server.gate import Gate
from systemone.server.metering import Meter
from systemone.server.middleware.cors import with_cors
from systemone.server.middleware.errors import Faults
from systemone.server.middleware.origins import OriginCheck
from systemone.server.middleware.request_log import Exchanges
from systemone.server.routes import api_routes


class App(Starlette):
    """Starlette with our middleware in place of its own, whose errors are not in the envelope."""

    def __init__(self, service: Service) -> None:
        self._settings = service.settings
        self._metrics = Metrics(service)
        bodies = Bodies(service)
        self.office = AccountService(service.settings)
        gate = Gate(self.office.keyring)
        answering = Answering(service, bodies, self._metrics, gate, Meter(service, self.office))
        api = api_routes(service, bodies, answering, self._metrics)
        for route in api:
            if route.path == "/v1/models":
                route.app = gate.by_address(route.app)
        console = Console(service, bodies, self.office, gate).routes(answering)
        super().__init__(routes=[*api, *console, *page_routes()])
        self.router.redirect_slashes = False

    def build_middleware_stack(self) -> ASGIApp:
        app = with_cors(Faults(self.router), self._settings.server)
        return Exchanges(OriginCheck(app, self._settings.server), self._settings, self._metrics)
