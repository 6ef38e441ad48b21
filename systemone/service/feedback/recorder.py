"""Gives each decision an id, draws the audit sample, and suspends `accept` after an alarm."""

import heapq
import logging
import random
import time
from collections.abc import Hashable
from operator import itemgetter

import msgspec
from msgspec import Struct

from systemone.config.settings import MIB
from systemone.protocol.schema import Answer, ChoiceAnswer, NoulAnswer, QuestionDiagnostics
from systemone.service.accounts.replays import ANONYMOUS
from systemone.service.feedback.records import (
    FittedAnswer,
    QuestionSet,
    Record,
    RecordedHead,
    RecordedQuestion,
    new_id,
)
from systemone.service.feedback.store import DecisionStore
from systemone.tasks.base import Decision
from systemone.tasks.decide.answers import probabilities_of

log = logging.getLogger(__name__)

LIKELIEST = 5
# Programs ask the same questions again and again. This much of their JSON is remembered.
MAX_CACHED_BYTES = 2 * MIB
# So that no one state evicts much else.
MAX_STATE_SHARE = 0.1


class _Asked(Struct):
    """What is the same for every request with these questions and heads."""

    questions: QuestionSet
    # By the request's id: the index of each of a choice's options.
    indices: dict[str, dict[str, int]]
    # Each fitted question's place in the request, its id and its head.
    heads: list[tuple[int, str, RecordedHead]]


class Recorder:
    """One of `Service.observers`. It runs on the event loop, and leaves the disk to the store."""

    def __init__(self, store: DecisionStore) -> None:
        self._store = store
        self._settings = store.settings
        self._cache: dict[Hashable, _Asked] = {}
        self._cached_bytes = 0
        self._suspended: set[str] = set()
        # Callers must not be able to tell which answers will be audited.
        self._random = random.SystemRandom().random

    def __call__(self, decision: Decision) -> None:
        try:
            self._record(decision)
        except Exception as error:  # the answer matters more than its record
            self._store.dropped += 1
            self._store.report(error)

    def _record(self, decision: Decision) -> None:
        request, response = decision.request, decision.response
        asked, size = self._describe(decision)
        record = Record(
            new_id(time.time()),
            decision.context.account or ANONYMOUS,
            asked.questions,
            [_likeliest(response.answers[id], names) for id, names in asked.indices.items()],
        )
        if asked.heads:
            record.fitted = self._fitted_answers(decision, asked)
        # Images are not stored, and the text without them would mislead a reviewer or a classifier.
        if self._settings.store_states and not request.images:
            state = msgspec.json.encode(request.state)
            if len(state) <= MAX_STATE_SHARE * self._settings.max_bytes:
                record.state, size = state.decode(), size + len(state)
        record.memory += size
        self._store.add(record)
        response.decision_id = record.id

    def _fitted_answers(self, decision: Decision, asked: _Asked) -> list[FittedAnswer]:
        response, fitted = decision.response, []
        assert response.diagnostics is not None
        for place, id, head in asked.heads:
            detail = response.diagnostics.questions[id]
            if detail.accept is None and head.max_error is not None:
                continue  # its request has a temperature, which the guarantee does not cover
            if detail.accept is not None and self._settings.suspend_on_alarm:
                self._suspend_if_alarmed(head, detail)
            # A recall is a share of all an option's rows, also of those that are not accepted.
            is_evidence = detail.accept or (
                not detail.suspended and any(it.figure == "recall" for it in head.options)
            )
            drawn = is_evidence and self._random() < self._settings.audit_rate
            fitted.append(answer := FittedAnswer(place, head, bool(detail.accept)))
            if drawn or detail.accept is False:
                answer.reason = "audit" if drawn else "abstained"
                options = probabilities_of(decision.request.questions[id], response.answers[id])
                answer.likeliest = heapq.nlargest(LIKELIEST, enumerate(options), itemgetter(1))
        return fitted

    def _suspend_if_alarmed(self, head: RecordedHead, detail: QuestionDiagnostics) -> None:
        if (status := self._store.audits.get(head.digest)) is None or status.alarm is None:
            return
        detail.accept, detail.reason, detail.suspended = False, "suspended", True
        if head.digest not in self._suspended:
            self._suspended.add(head.digest)
            log.warning(
                "`%s` of %s has an alarm, so it accepts nothing until a new file is loaded",
                *(head.name, head.file),
            )

    def _describe(self, decision: Decision) -> tuple[_Asked, int]:
        """Also returns the bytes that a record adds by holding on to the result."""
        encoded = msgspec.json.encode(decision.request.questions)
        names, fitted = decision.context.question_names, decision.fitted
        key = (encoded, names, *[(id, it.id, it.digest) for id, it in fitted.items()])
        if asked := self._cache.get(key):
            return asked, 0
        if self._cached_bytes > MAX_CACHED_BYTES:
            self._cache, self._cached_bytes = {}, 0
        recorded, indices, heads = [], {}, []
        for place, (id, question) in enumerate(decision.request.questions.items()):
            head = fitted.get(id)
            own = RecordedQuestion.of(
                names[place] if names else id, question, head.id if head else None
            )
            recorded.append(own)
            indices[id] = {option: index for index, option in enumerate(own.options)}
            if head:
                heads.append((place, id, RecordedHead.answering(head, question)))
        asked = self._cache[key] = _Asked(QuestionSet.of(recorded), indices, heads)
        self._cached_bytes += len(encoded) + len(asked.questions.json)
        return asked, len(asked.questions.json)


def _likeliest(answer: Answer, indices: dict[str, int]) -> int:
    """The option that a certified error rate is about. The first wins a tie."""
    if isinstance(answer, NoulAnswer):
        return int(answer.noul < 0.5)
    if isinstance(answer, ChoiceAnswer):
        return indices[answer.choice]
    levels = list(answer.probabilities.values())
    return levels.index(max(levels))
