"""The review page's routes: the queues, the latest labels, and each question over time."""

import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import TypeVar, get_args

import msgspec
from msgspec import Struct, structs
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.feedback import Reason, RecordedAnswer, ReviewQueue, decode_feedback
from systemone.server.bodies import BodyReader
from systemone.server.console.auth import SessionAuthenticator
from systemone.server.console.endpoints import console_route, query_number
from systemone.server.state import json_response
from systemone.service.drift.monitor import DriftMonitor
from systemone.service.feedback.audits import Bucket, TimeAxis, question_histories, recorded_heads
from systemone.service.feedback.labels import Access
from systemone.service.feedback.queue import QueuePage, labels_of, latest_labels, review_queue
from systemone.service.feedback.records import RecordedHead
from systemone.service.feedback.sequential import AuditStatus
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
            console_route("/review/labels", GET=self._labels, POST=self._label),
            console_route("/review/history", GET=self._history),
        ]

    async def _overview(self, request: Request) -> Response:
        (_, access), settings = await self._sessions.access(request), self._store.settings
        # An earlier file's answers may still wait for a label.
        heads = await self._store.query(recorded_heads) if settings.record else []
        overview = {
            "recording": settings.record,
            "stores_states": settings.store_states,
            "reviewer": access.reviewer,
            "questions": sorted({it.name for it in heads + self._loaded() if it.max_error}),
        }
        return json_response(overview)

    async def _queue(self, request: Request) -> Response:
        access, _ = await self._authenticate(request)
        reason: Reason = _one_of(request, "reason", get_args(Reason))
        page, name = await self._page(request), request.query_params.get("question")

        async def read(own: Reason, limit: int) -> ReviewQueue:
            chosen = structs.replace(page, limit=limit)
            # An earlier file's abstentions are still worth training on. Its audits prove nothing.
            if own == "audit":
                loaded = [it.digest for it in self._loaded() if name in (None, it.name)]
                chosen = structs.replace(chosen, heads=loaded)
            return await self._store.query(lambda it: review_queue(it, own, access, chosen))

        queue = await read(reason, page.limit)
        waiting = {reason: queue.waiting}
        if access.reviewer:
            other: Reason = "abstained" if reason == "audit" else "audit"
            waiting[other] = (await read(other, 0)).waiting
        return json_response({"items": _with_states_as_text(queue.items), "waiting": waiting})

    async def _labels(self, request: Request) -> Response:
        access, _ = await self._authenticate(request)
        page, query = await self._page(request), request.query_params
        if id := query.get("id", "").strip().lower():
            read = partial(labels_of, decision_id=id, access=access, page=page)
        else:
            read = partial(latest_labels, access=access, page=page, only_wrong="wrong" in query)
        items = await self._store.query(read)
        after = structs.replace(page, offset=page.offset + len(items), limit=1)
        more = bool(await self._store.query(partial(read, page=after)))
        return json_response({"items": _with_states_as_text(items), "more": more})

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
        axis = TimeAxis((int(time.time()) // seconds - count + 1) * seconds, count, seconds)
        loaded, drifts = self._loaded(), self._drift.report().questions
        histories = await self._store.query(lambda it: question_histories(it, loaded, axis))
        questions = []
        for head, drift, buckets in zip(loaded, drifts, histories, strict=True):
            audit = self._store.audits.get(head.digest, AuditStatus())
            status = _QuestionStatus(
                name=head.name,
                file=head.file,
                max_error=head.max_error,
                training_accepted=drift.accepted.training if drift.accepted else None,
                audit=audit,
                suspended=audit.alarm is not None and self._store.settings.suspend_on_alarm,
                drift=[name for name, signal in drift.signals.items() if signal.drifted],
                buckets=buckets,
            )
            questions.append(status)
        return json_response({"axis": axis, "questions": questions})

    def _loaded(self) -> list[RecordedHead]:
        return list(map(RecordedHead.of, self._service.fitted))

    async def _page(self, request: Request) -> QueuePage:
        """A question is chosen by its name, whichever file answered it."""
        offset, heads = query_number(request, "from", 1, MAX_POSITION) - 1, None
        if (name := request.query_params.get("question")) is not None:
            heads = [it.digest for it in await self._store.query(recorded_heads) if it.name == name]
        return QueuePage(heads=heads, limit=ITEMS_A_PAGE, offset=offset, as_written=True)

    async def _authenticate(self, request: Request) -> tuple[Access, RequestContext]:
        caller, access = await self._sessions.access(request)
        if not self._store.settings.record:
            raise SystemOneError("NOT_FOUND", "there is no review without `feedback.record`")
        return access, RequestContext(account=caller.account if caller else None)


def _with_states_as_text(items: Sequence[RecordedAnswer]) -> Sequence[RecordedAnswer]:
    """A browser would round a state's long numbers, and reorder its keys."""
    for item in items:
        if isinstance(item.state, dict | list):
            item.state = msgspec.json.format(msgspec.json.encode(item.state)).decode()
    return items


def _one_of(request: Request, name: str, allowed: Collection[T]) -> T:
    for value in allowed:
        if request.query_params.get(name) == value:
            return value
    raise invalid(name, f"give one of {', '.join(allowed)}")
