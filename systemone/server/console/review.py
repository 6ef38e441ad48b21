"""The review page's routes: the answers that wait for a label, and each question over time."""

import time
from collections.abc import Collection
from functools import partial
from typing import TypeVar, get_args

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from systemone.protocol.context import RequestContext
from systemone.protocol.decode_feedback import decode_feedback
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.feedback import Reason, ReviewQueue
from systemone.server.bodies import BodyReader
from systemone.server.console.auth import SessionAuthenticator
from systemone.server.console.endpoints import console_route, query_number
from systemone.server.responses import json_response
from systemone.service.drift.monitor import DriftMonitor
from systemone.service.feedback.access import Access
from systemone.service.feedback.audits import AuditStatus
from systemone.service.feedback.history import Bucket, question_histories
from systemone.service.feedback.queue import review_queue
from systemone.service.feedback.store import DecisionStore
from systemone.service.service import Service

T = TypeVar("T", bound=str)

ITEMS_A_PAGE = 20
MAX_POSITION = 100_000
# Each period's number of buckets, and the seconds of one.
PERIODS = {"hour": (60, 60), "day": (48, 1800), "week": (56, 10_800), "month": (60, 43_200)}


class _QuestionStatus(Struct, kw_only=True):
    name: str
    file: str
    max_error: float | None
    training_accepted: float | None
    audit: AuditStatus
    suspended: bool
    # The signals that show drift.
    drift: list[str]
    # Through the earlier files of the question too.
    buckets: list[Bucket]


class ReviewEndpoints:
    def __init__(
        self,
        service: Service,
        store: DecisionStore,
        drift: DriftMonitor,
        bodies: BodyReader,
        sessions: SessionAuthenticator,
    ) -> None:
        self._service = service
        self._store = store
        self._drift = drift
        self._bodies = bodies
        self._sessions = sessions

    def routes(self) -> list[Route]:
        return [
            console_route("/review", GET=self._overview),
            console_route("/review/queue", GET=self._queue),
            console_route("/review/labels", POST=self._label),
            console_route("/review/history", GET=self._history),
        ]

    async def _overview(self, request: Request) -> Response:
        caller, settings = await self._sessions.authenticate(request), self._store.settings
        overview = {
            "recording": settings.record,
            "stores_states": settings.store_states,
            "reviewer": Access.of(caller, settings).reviewer,
            "questions": sorted({it.id for it in self._service.fitted if it.threshold}),
        }
        return json_response(overview)

    async def _queue(self, request: Request) -> Response:
        access, _ = await self._authenticate(request)
        reason: Reason = _one_of(request, "reason", get_args(Reason))
        offset = query_number(request, "from", 1, MAX_POSITION) - 1
        name = request.query_params.get("question")
        loaded = [it.digest for it in self._service.fitted if name in (None, it.id)]

        async def read(own: Reason, limit: int) -> ReviewQueue:
            # An earlier file's abstentions are still worth training on. Its audits prove nothing.
            heads = None if own == "abstained" and name is None else loaded
            query = partial(review_queue, reason=own, access=access, heads=heads)
            return await self._store.query(partial(query, limit=limit, offset=offset))

        page = await read(reason, ITEMS_A_PAGE)
        waiting = {reason: page.waiting}
        if access.reviewer:
            other: Reason = "abstained" if reason == "audit" else "audit"
            waiting[other] = (await read(other, 0)).waiting
        for item in page.items:
            if isinstance(item.state, dict | list):  # a browser would round its long integers
                item.state = msgspec.json.format(msgspec.json.encode(item.state)).decode()
        return json_response({"items": page.items, "waiting": waiting})

    async def _label(self, request: Request) -> Response:
        access, context = await self._authenticate(request)
        service = self._service
        with self._bodies.memory(context) as memory:
            body = await self._bodies.read(request, context, memory, service.limits.text_bytes)
            labels = await service.process_body(partial(decode_feedback, body), len(body), context)
            return json_response(await self._store.label(labels, access))

    async def _history(self, request: Request) -> Response:
        access, _ = await self._authenticate(request)
        access.require_reviewer("the charts")  # they cover every account's traffic
        count, seconds = PERIODS[_one_of(request, "period", PERIODS)]
        since = (int(time.time()) // seconds - count + 1) * seconds
        histories = await self._store.query(lambda it: question_histories(it, since, seconds))
        # A file that has yet to answer is in no history, and continues the one of its name.
        by_name = {it.name: it.buckets for it in histories}
        by_head = {digest: it.buckets for it in histories for digest in it.heads}
        questions = []
        for head, drift in zip(self._service.fitted, self._drift.report().questions, strict=True):
            audit = self._store.audits.get(head.digest, AuditStatus())
            status = _QuestionStatus(
                name=head.id,
                file=head.file,
                max_error=head.threshold.max_error if head.threshold else None,
                training_accepted=drift.accepted.training if drift.accepted else None,
                audit=audit,
                suspended=audit.alarm is not None and self._store.settings.suspend_on_alarm,
                drift=[name for name, signal in drift.signals.items() if signal.drifted],
                buckets=by_head.get(head.digest, by_name.get(head.id, [])),
            )
            questions.append(status)
        axis = {"since": since, "count": count, "seconds": seconds}
        return json_response({"axis": axis, "questions": questions})

    async def _authenticate(self, request: Request) -> tuple[Access, RequestContext]:
        caller = await self._sessions.authenticate(request)
        if not self._store.settings.record:
            raise SystemOneError("NOT_FOUND", "there is no review without `feedback.record`")
        context = RequestContext(account=caller.account if caller else None)
        return Access.of(caller, self._store.settings), context


def _one_of(request: Request, name: str, allowed: Collection[T]) -> T:
    for value in allowed:
        if request.query_params.get(name) == value:
            return value
    raise invalid(name, f"give one of {', '.join(allowed)}")
