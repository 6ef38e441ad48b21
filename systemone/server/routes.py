"""The routes of the wire contract."""

from functools import cache, partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from systemone.monitoring.metrics import CONTENT_TYPE, Metrics
from systemone.protocol.errors import invalid
from systemone.protocol.schema import Health, Readiness
from systemone.runtime.service import Service
from systemone.server.answering import Answering, Job
from systemone.server.bodies import Bodies
from systemone.server.dialects.openai import replies, requests, schema
from systemone.server.openapi.document import document
from systemone.server.replies import json_reply
from systemone.tasks.extract.task import EXTRACT
from systemone.version import VERSION


def api_routes(
    service: Service, bodies: Bodies, answering: Answering, metrics: Metrics
) -> list[Route]:
    async def system_one(request: Request, body: bytes) -> Job:
        return Job(await bodies.decode(request, body))

    async def extract(request: Request, body: bytes) -> Job:
        """Where @system-one-ai/adapter-system-one posts a body with `fields`."""
        job = await system_one(request, body)
        if job.decoded.task is not EXTRACT:
            raise invalid("questions", "this route takes `fields`; post these to /v1/systemone")
        return job

    async def decisions(request: Request, body: bytes) -> Job:
        decoded, questions = await bodies.read(request, requests.translate, body)
        service.check(decoded)
        return Job(decoded, partial(replies.present, questions))

    async def models(request: Request) -> Response:
        return json_reply(service.list_models())

    async def healthz(request: Request) -> Response:
        return json_reply(Health("ok", VERSION))

    async def readyz(request: Request) -> Response:
        if service.ready:
            return json_reply(Readiness("ready"))
        request.scope["exchange"].code = "BACKEND_NOT_READY"
        return json_reply(Readiness("not_ready"), 503)

    async def prometheus(request: Request) -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE)

    async def described(request: Request) -> Response:
        return json_reply(openapi())

    openapi = cache(partial(document, service.settings))
    return [
        Route("/v1/systemone", answering.endpoint(system_one), methods=["POST"]),
        Route("/v1/extract", answering.endpoint(extract), methods=["POST"]),
        Route(schema.PATH, answering.endpoint(decisions), methods=["POST"]),
        Route("/v1/models", models),
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/metrics", prometheus),
        Route("/openapi.json", described),
    ]
