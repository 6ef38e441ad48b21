"""Writes decisions on a thread of their own, so that no request waits for the database."""

import asyncio
import atexit
import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import msgspec
from sqlalchemy import Connection

from systemone.config.settings import MIB, Settings
from systemone.protocol.errors import SystemOneError
from systemone.protocol.feedback import Feedback, FeedbackRequest
from systemone.service.feedback import retention
from systemone.service.feedback.audits import audit_statuses
from systemone.service.feedback.labels import Access, no_decision, save_labels
from systemone.service.feedback.records import ID_PATTERN, FittedAnswer, Record, time_of
from systemone.service.feedback.sequential import AuditStatus
from systemone.service.storage.backends import find_database
from systemone.service.storage.bulk import find_rows, insert_rows, update_rows
from systemone.service.storage.database import StorageError, writing
from systemone.service.storage.tables import (
    DECISIONS,
    decisions,
    heads,
    minutes,
    question_sets,
    reviews,
    states,
)
from systemone.service.storage.worker import DatabaseWorker

log = logging.getLogger(__name__)

T = TypeVar("T")
Query: TypeAlias = Callable[[Connection], Any]

UPKEEP_SECONDS = 60
# Decisions wait in memory while they cannot be written. Past this much, new ones are dropped.
MAX_PENDING_BYTES = 64 * MIB
# For one transaction, since PostgreSQL cuts off a writer that takes seconds to send a statement.
MAX_BATCH_BYTES = 4 * MIB
# How long another server may take to write a decision that it has answered.
OTHER_SERVER_SECONDS = 2.0
LOOK_AGAIN_SECONDS = 0.05


class DecisionStore(DatabaseWorker[Query]):
    """It makes no file until there is something to record."""

    tick_seconds = 0.25
    consequence = (
        "Requests are answered, but not recorded or audited for now; `feedback.record: false` "
        "turns recording off"
    )

    def __init__(self, settings: Settings, *, is_server: bool = False) -> None:
        super().__init__(find_database(settings, DECISIONS))
        self._is_server, self._limits_saved = is_server, False
        self.settings = settings.feedback
        # By the head's digest. The dict is replaced, never changed.
        self.audits: dict[str, AuditStatus] = {}
        self.written = self.failed = self.dropped = 0
        self._pending: deque[Record] = deque()
        # The oldest, which stay until their transaction is known to have been committed.
        self._batch: list[Record] = []
        # Each has one thread that adds to it.
        self._added_bytes = self._written_bytes = 0
        # The ids of the first and the last that were dropped.
        self._lost = ("", "")
        self._failed_at = self._next_upkeep = 0.0

    def start(self) -> None:
        """Reads the alarms before it returns, so that a restart lifts no suspension."""
        if not self.started:
            with self._failing([]):
                self._read_audits()
            super().start()
            atexit.register(self.close)

    def close(self) -> None:
        """Blocks until everything is written."""
        atexit.unregister(self.close)
        super().close()
        if lost := len(self._batch) + len(self._pending):
            log.error("%d decisions could not be stored in %s", lost, self.database.name)

    def add(self, record: Record) -> None:
        if self._added_bytes - self._written_bytes > MAX_PENDING_BYTES:
            self.dropped += 1
            self._lost = (self._lost[0] or record.id, record.id)
        else:
            self._added_bytes += record.memory
            self._pending.append(record)

    async def query(self, job: Callable[[Connection], T]) -> T:
        """Runs a job after this server's decisions so far have been written, if they can be."""
        result: T = await self.submit(job)
        return result

    async def about(self, decision_id: str, job: Callable[[Connection], T]) -> T:
        """For a job on one decision, which this server or another may have yet to write."""
        started = time.time()
        while True:
            try:
                return await self.query(job)
            except SystemOneError as error:
                if error.code != "NOT_FOUND" or not ID_PATTERN.fullmatch(decision_id):
                    raise
                if self._batch and self._failure:
                    raise self._failure.for_client() from error
                if self._lost[0][:16] <= decision_id[:16] <= self._lost[1][:16]:
                    hint = "the server could not store decisions at that time; its log says why"
                    raise no_decision(decision_id, hint) from error
                since = min(started, max(time_of(decision_id).timestamp(), self._failed_at))
                if time.time() > since + OTHER_SERVER_SECONDS:
                    raise
            await asyncio.sleep(LOOK_AGAIN_SECONDS)

    async def label(self, request: FeedbackRequest, access: Access) -> Feedback:
        """When it returns, the labels are on disk and any alarm that they raise is in force."""

        def save(connection: Connection) -> Feedback:
            max_bytes = self._retention(connection).max_bytes
            feedback = save_labels(connection, request, access, time.time(), max_bytes)
            if any(it.audited for it in feedback.labels.values()):
                self._read_audits()
            return feedback

        return await self.about(request.decision_id, save)

    def report(self, error: Exception) -> None:
        self._failed_at = time.time()
        super().report(error)

    def _retention(self, connection: Connection) -> retention.Retention:
        if self._is_server and not self._limits_saved:
            retention.save_limits(connection, self.settings)
            self._limits_saved = True
        return retention.limits_of(connection, self.settings)

    def _run(self, jobs: list[Query]) -> list[Any]:
        self._try(self._catch_up)
        self._try(self._expire)
        return [self._try(partial(self._run_job, job)) for job in jobs]

    def _run_job(self, job: Query) -> Any:
        with self._connected() as connection:
            return job(connection)

    def _try(self, work: Callable[[], Any]) -> Any:
        """A full disk fails only the work that writes, so that a deletion can still make room."""
        try:
            return work()
        except StorageError as error:
            if error.unreachable:
                raise
            self.report(error)
            return error.for_client()
        except SystemOneError as error:
            return error

    def _tick(self) -> None:
        self._try(self._catch_up)
        self._read_audits()  # another server may have raised an alarm
        self._expire()

    def _expire(self) -> None:
        if self._connection is not None and time.monotonic() > self._next_upkeep:
            with self._connected() as connection:
                self._next_upkeep = time.monotonic() + UPKEEP_SECONDS
                days = self._retention(connection).days
                if retention.expire(connection, days, time.time()) >= retention.MAX_DELETED:
                    self._next_upkeep = 0

    def _catch_up(self) -> None:
        waiting = len(self._batch) + len(self._pending)
        while waiting > 0:
            if not self._batch:
                size = 0
                while self._pending and size < MAX_BATCH_BYTES:
                    self._batch.append(record := self._pending.popleft())
                    size += record.memory
            waiting -= len(self._batch)
            self._write_batch()
            with self._connected() as connection:
                retention.evict(connection, self._retention(connection).max_bytes)
            self._recovered()

    def _write_batch(self) -> None:
        try:
            with self._connected() as connection:
                write_records(connection, self._batch, time.time())
            self.written += len(self._batch)
        except StorageError:
            raise
        except Exception as error:  # it would fail again
            self.failed += len(self._batch)
            self.report(error)
        self._written_bytes += sum(it.memory for it in self._batch)
        self._batch = []

    def _read_audits(self) -> None:
        if self._connection is None and not self.database.exists():
            return
        with self._connected() as connection:
            before, self.audits = self.audits, audit_statuses(connection)
        for digest, it in self.audits.items():
            if it.alarm and digest in before and not before[digest].alarm:
                tally = next((own for own in it.options if str(own) == it.broken), it)
                log.error(
                    "Alarm: `%s` of %s breaks its certified %s. %d of its %d "
                    "audited answers are wrong",
                    *(it.name, it.file, it.broken or "error rate", tally.wrong, tally.audited),
                )


def write_records(connection: Connection, records: list[Record], now: float) -> None:
    """It does nothing if an earlier try, whose commit was not confirmed, has written them."""
    with writing(connection):
        if find_rows(connection, decisions, "id", "id", [(records[-1].id,)]):
            return
        sets = {it.questions.id: it for it in reversed(records)}
        for (id,) in find_rows(connection, question_sets, "id", "id", [(id,) for id in sets]):
            del sets[id]
        new_sets = [
            (it.account, len(it.questions.json.encode()), id, it.questions.json)
            for id, it in sets.items()
        ]
        rows = [
            (it.account, retention.size_of(it), it.id, it.questions.id, it.answers)
            for it in records
        ]
        insert_rows(connection, question_sets, "account size id questions", new_sets)
        insert_rows(connection, decisions, "account size id question_set answers", rows)
        added = [it[:2] for it in new_sets] + [it[:2] for it in rows]
        retention.count_bytes(connection, [(account, False, size) for account, size in added])
        texts = [(it.id, it.state) for it in records if it.state]
        insert_rows(connection, states, "decision state", texts)
        queued = [
            (
                *(record.id, it.question, record.account, it.head.digest),
                *(it.reason, it.likeliest, it.accepted),
            )
            for record in records
            for it in record.fitted
            if it.reason
        ]
        columns = "decision question account head reason likeliest accepted"
        insert_rows(connection, reviews, columns, queued)
        _count_answers(connection, [it for record in records for it in record.fitted], now)


def _count_answers(connection: Connection, fitted: list[FittedAnswer], now: float) -> None:
    used = {it.head.digest: it.head for it in fitted}
    known = dict(find_rows(connection, heads, "digest drawn", "digest", [(it,) for it in used]))
    new = [
        (
            digest,
            it.question,
            it.name,
            it.file,
            msgspec.json.encode(it.content).decode(),
            it.max_error,
            it.options,
            now,
        )
        for digest, it in used.items()
        if digest not in known
    ]
    columns = "digest question name file content max_error options first_used"
    insert_rows(connection, heads, columns, new)
    drawn = Counter(it.head.digest for it in fitted if it.reason == "audit" and it.accepted)
    totals = [(digest, known.get(digest, 0) + count) for digest, count in drawn.items()]
    update_rows(connection, heads, "digest drawn", totals)
    answers = Counter(it.head.digest for it in fitted)
    accepted = Counter(it.head.digest for it in fitted if it.accepted)
    counts = [(int(now // 60 * 60), head, count, accepted[head]) for head, count in answers.items()]
    insert_rows(connection, minutes, "start head answers accepted", counts, "add")
