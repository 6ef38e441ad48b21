"""The routes under /api/system-one/, which only the console's own page calls."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Struct, structs
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from systemone.heads.base import Head
from systemone.heads.states import StateSchema
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import invalid
from systemone.protocol.schema import ModelCard
from systemone.server.auth import Authenticator
from systemone.server.bodies import BodyReader
from systemone.server.console.auth import SessionAuthenticator, check_same_origin
from systemone.server.console.pages import HEADERS
from systemone.server.dialects.cohere import RERANK_V1
from systemone.server.dialects.native import SYSTEM_ONE
from systemone.server.inference import Endpoint, InferenceHandler
from systemone.server.state import json_response, state_of
from systemone.service.accounts import registry, usage
from systemone.service.accounts.service import AccountService
from systemone.service.models import Model
from systemone.service.service import Service
from systemone.version import VERSION

T = TypeVar("T")

PREFIX = "/api/system-one"
MAX_FORM_BYTES = 4096
MAX_KEYS = 100
CHART_DAYS = 30
REQUESTS_A_PAGE = 50


class _SignIn(Struct):
    key: str


class _NewKey(Struct):
    name: str = ""


class Console:
    def __init__(
        self, service: Service, bodies: BodyReader, accounts: AccountService, auth: Authenticator
    ) -> None:
        self._service = service
        self._bodies = bodies
        self._accounts = accounts
        self._auth = auth
        self._sessions = SessionAuthenticator(accounts, auth)

    def routes(self, inference: InferenceHandler) -> list[Route]:
        signed_in = self._sessions.authenticate
        return [
            console_route("/session", GET=self._session, POST=self._sign_in, DELETE=self._sign_out),
            console_route("/status", GET=self._status),
            console_route("/playground", POST=inference.endpoint(SYSTEM_ONE, signed_in)),
            console_route("/playground/rerank", POST=inference.endpoint(RERANK_V1, signed_in)),
            console_route("/keys", GET=self._keys, POST=self._create_key),
            console_route("/keys/{id}", DELETE=self._revoke_key),
            console_route("/usage", GET=self._usage),
            console_route("/requests", GET=self._requests),
            console_route("/requests.csv", GET=self._export),
        ]

    async def _session(self, request: Request) -> Response:
        session: dict[str, object] = {"keys_on": self._auth.keys_on(), "account": None}
        if caller := await self._sessions.signed_in(request):
            [account] = await self._accounts.query(
                lambda it: registry.list_accounts(it, caller.account)
            )
            described = {"id": caller.account, **structs.asdict(account)}
            session |= {"account": described, "key": caller.key}
        elif self._auth.token and not self._auth.keys_on():
            session["token"] = "given" if self._sessions.has_token(request) else "needed"
        return json_response(session)

    async def _sign_in(self, request: Request) -> Response:
        response = Response(status_code=204)
        await self._sessions.sign_in(request, (await self._form(request, _SignIn)).key, response)
        return response

    async def _sign_out(self, request: Request) -> Response:
        response = Response(status_code=204)
        await self._sessions.sign_out(request, response)
        return response

    async def _status(self, request: Request) -> Response:
        await self._sessions.authenticate(request)
        service, default = self._service, self._service.select(None)
        cards = iter(service.list_models().models)  # the models, and then the classifiers
        models = [
            _describe(it, next(cards), service.fitted[it.entry.name]) for it in service.models
        ]
        for head in service.fitted[default.entry.name].classifiers:
            models.append(_describe_classifier(default, next(cards), head.classifier.scope.schema))
        return json_response({"version": VERSION, "ready": service.ready, "models": models})

    async def _keys(self, request: Request) -> Response:
        return json_response(await self._query(await self._account(request), registry.list_keys))

    async def _create_key(self, request: Request) -> Response:
        caller = await self._sessions.require_caller(request)
        name = (await self._form(request, _NewKey, caller.account)).name
        create = partial(registry.create_key, made_by=caller.key, max_keys=MAX_KEYS)
        key = await self._query(caller.account, create, name=name)
        return json_response({"key": key}, 201)

    async def _revoke_key(self, request: Request) -> Response:
        caller, id = await self._sessions.require_caller(request), request.path_params["id"]
        spared = [caller.key, *request.query_params.getlist("spare")]
        await self._query(caller.account, registry.revoke_key, key=id, spared=spared)
        await self._accounts.key_cache.refresh()
        return Response(status_code=204)

    async def _usage(self, request: Request) -> Response:
        account, since = await self._account(request), usage.first_day(CHART_DAYS)
        days = await self._query(account, usage.by_day, since=since)
        return json_response({"since": since, "period": CHART_DAYS, "days": days})

    async def _requests(self, request: Request) -> Response:
        account, prefix = await self._account(request), request.query_params.get("id", "").strip()
        before = query_number(request, "before", usage.LAST_ROW, usage.LAST_ROW)
        # One more than a page tells whether there is a next.
        records = await self._query(
            account,
            usage.latest_requests,
            count=REQUESTS_A_PAGE + 1,
            id_prefix=prefix,
            before=before,
        )
        rows = list(records)[:REQUESTS_A_PAGE]
        page = {
            "requests": [records[row] for row in rows],
            "before": rows[-1] if len(records) > len(rows) else None,
            "history_days": self._service.settings.accounts.history_days,
        }
        return json_response(page)

    async def _export(self, request: Request) -> Response:
        account = await self._account(request)

        async def pages() -> AsyncIterator[str]:
            """No connection is held between them, however slowly the client reads."""
            before: int | None = usage.LAST_ROW
            while before is not None:
                text, before = await self._query(account, usage.export_page, before=before)
                yield text

        return StreamingResponse(pages(), media_type="text/csv")

    async def _query(self, account: int, job: Callable[..., T], **arguments: object) -> T:
        """Calls `job(connection, account=account, **arguments)` in the account's turn."""
        return await self._accounts.query(partial(job, account=account, **arguments), account)

    async def _account(self, request: Request) -> int:
        return (await self._sessions.require_caller(request)).account

    async def _form(self, request: Request, kind: type[T], account: int | None = None) -> T:
        context = RequestContext(account=account)
        with self._bodies.memory(context) as memory:
            body = await self._bodies.read(request, context, memory, MAX_FORM_BYTES)
            try:
                return msgspec.json.decode(body, type=kind)
            except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
                raise invalid("body", str(error)) from error


def console_route(path: str, **methods: Endpoint) -> Route:
    async def guarded(request: Request) -> Response:
        state_of(request.scope).response_headers.update(HEADERS)
        check_same_origin(request)
        return await methods["GET" if request.method == "HEAD" else request.method](request)

    return Route(PREFIX + path, guarded, methods=list(methods), include_in_schema=False)


def query_number(request: Request, name: str, default: int, maximum: int) -> int:
    with contextlib.suppress(ValueError):
        if 1 <= (number := int(request.query_params.get(name) or default)) <= maximum:
            return number
    raise invalid(name, f"give a whole number from 1 to {maximum}")


def _describe(model: Model, card: ModelCard, heads: Iterable[Head]) -> dict[str, object]:
    described = {
        "card": card,
        "image_bytes": model.limits.image_bytes,
        "image_pixels": model.limits.image_pixels,
        "ready": model.supervisor.ready,
        "on_demand": model.on_demand,
        "restarts": model.supervisor.restarts,
        # An example must not be a near miss of one of these.
        "fitted": [{"id": head.id, **structs.asdict(head.content)} for head in heads],
    }
    if info := model.identity and model.identity.info:
        described["engine"] = [info.backend, info.device, info.precision]
    return described


def _describe_classifier(default: Model, card: ModelCard, schema: StateSchema) -> dict[str, object]:
    """With the shape of its states, to make an example from."""
    limits = default.card().limits
    assert limits is not None
    card = structs.replace(card, limits=structs.replace(limits, images=max(schema.images)))
    fields = [(field.path, field.type) for field in schema.fields]
    return _describe(default, card, ()) | {"fields": fields}
