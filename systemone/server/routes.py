"""The public routes: one for each dialect, and those that describe the server."""

from functools import cache

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from systemone.protocol.schema import Health, Readiness
from systemone.server.auth import Authenticator
from systemone.server.dialects.registry import DIALECTS
from systemone.server.inference import Endpoint, InferenceHandler
from systemone.server.metrics import CONTENT_TYPE, Metrics
from systemone.server.openapi.document import document
from systemone.server.rate_limits import RateLimits
from systemone.server.responses import json_response
from systemone.server.state import state_of
from systemone.service.accounts.service import AccountService
from systemone.service.service import Service
from systemone.version import VERSION


class _AsgiEndpoint:
    """Starlette wraps a plain function in exception handlers, which `ErrorMiddleware` replaces."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._endpoint(Request(scope, receive))
        await response(scope, receive, send)


def inference_routes(inference: InferenceHandler, auth: Authenticator) -> list[Route]:
    return [
        Route(it.path, _AsgiEndpoint(inference.endpoint(it, auth.authenticate)), methods=["POST"])
        for it in DIALECTS
    ]


def status_routes(
    service: Service, accounts: AccountService, rate_limits: RateLimits, metrics: Metrics
) -> list[Route]:
    async def models(request: Request) -> Response:
        if accounts.key_cache.keys_on:
            rate_limits.count_address(request)
        return json_response(service.list_models())

    async def healthz(request: Request) -> Response:
        return json_response(Health("ok", VERSION))

    async def readyz(request: Request) -> Response:
        if service.ready and accounts.ready:
            return json_response(Readiness("ready"))
        state_of(request.scope).error_code = "BACKEND_NOT_READY"
        return json_response(Readiness("not_ready"), 503)

    async def prometheus(request: Request) -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE)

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
