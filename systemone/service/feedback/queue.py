"""The answers that wait for a label, in the audit sample or as abstentions, and the labelled."""

import json
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Select, func, select

from systemone.heads.base import Content
from systemone.protocol.feedback import Label, Reason, RecordedAnswer, ReviewItem, ReviewQueue
from systemone.service.accounts.registry import to_datetime
from systemone.service.feedback.labels import REVIEWED, Access, find_decision, stored_states
from systemone.service.feedback.records import RecordedQuestion, time_of
from systemone.service.storage.bulk import find_rows
from systemone.service.storage.database import reading
from systemone.service.storage.tables import WAITING, heads, labels, outcomes, reviews

T = TypeVar("T", bound=RecordedAnswer)

# A page ends early once its states and options are this long together.
MAX_PAGE_CHARACTERS = 4_000_000
LABELLED = select(
    *(labels.c.option, labels.c.time, reviews.c.outcome),
    *(labels.c.decision, labels.c.question, reviews.c.head, reviews.c.likeliest),
)


class QueuePage(Struct, frozen=True, kw_only=True):
    # The digests of the heads whose answers are listed. None: all.
    heads: Collection[str] | None = None
    limit: int = 50
    offset: int = 0
    # Whether a state's decimals keep their digits.
    as_written: bool = False

    def chosen(self, access: Access) -> list[ColumnElement[bool]]:
        own = [] if access.account is None else [reviews.c.account == access.account]
        return own if self.heads is None else [*own, reviews.c.head.in_(self.heads)]

    def of(self, query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
        return query.limit(self.limit).offset(self.offset)


class LabelledAnswer(RecordedAnswer):
    label: Label
    labelled: datetime
    # Whether the label counts in the audit.
    audited: bool


def review_queue(
    connection: Connection, reason: Reason, access: Access, page: QueuePage
) -> ReviewQueue:
    """The newest first, since those show a change soonest."""
    if reason == "audit":
        access.require_reviewer()
    access.refuse_guest("lists of decisions")
    waiting = [WAITING, reviews.c.reason == reason, *page.chosen(access)]
    query = select(*reviews.c["decision", "question", "head", "likeliest"]).where(*waiting)
    with reading(connection):
        count = connection.execute(
            select(func.count()).select_from(reviews).where(*waiting)
        ).scalar_one()
        rows = connection.execute(page.of(query.order_by(reviews.c.decision.desc()))).all()
        items = (
            ReviewItem(reason=reason, **_read_answer(connection, access, page, *row)[1])
            for row in rows
        )
        return ReviewQueue(_first_that_fit(items), count)


def latest_labels(
    connection: Connection, access: Access, page: QueuePage, *, only_wrong: bool = False
) -> list[LabelledAnswer]:
    """Those that took an answer out of a queue, the latest first. A correction keeps its place."""
    access.refuse_guest("lists of decisions")
    query = LABELLED.join_from(reviews, labels, REVIEWED)
    query = query.where(reviews.c.labelled.is_not(None), *page.chosen(access))
    if not access.reviewer:
        query = query.where(reviews.c.reason == "abstained")
    if only_wrong:
        own = (outcomes.c.head == reviews.c.head) & (outcomes.c.number == reviews.c.outcome)
        query = query.where(select(outcomes.c.wrong).where(own, outcomes.c.wrong).exists())
    with reading(connection):
        rows = connection.execute(page.of(query.order_by(reviews.c.labelled.desc()))).all()
        return _first_that_fit(_labelled(connection, access, page, *row) for row in rows)


def labels_of(
    connection: Connection, decision_id: str, access: Access, page: QueuePage
) -> list[LabelledAnswer]:
    """Every label of one decision, also those of answers that were in no queue."""
    # Nothing may tell an answer that waits for its audit from one that was not drawn.
    query = LABELLED.outerjoin_from(labels, reviews, REVIEWED & reviews.c.labelled.is_not(None))
    query = query.where(labels.c.decision == decision_id).order_by(labels.c.question)
    with reading(connection):
        find_decision(connection, decision_id, access)
        rows = connection.execute(page.of(query)).all()
        return _first_that_fit(_labelled(connection, access, page, *row) for row in rows)


def _first_that_fit(items: Iterable[T]) -> list[T]:
    taken, characters = [], 0
    for item in items:
        taken.append(item)
        characters += len(msgspec.json.encode([item.state, item.descriptions]))
        if characters > MAX_PAGE_CHARACTERS:
            break
    return taken


def _labelled(
    connection: Connection,
    access: Access,
    page: QueuePage,
    option: int | None,
    time: float,
    outcome: int | None,
    *row: Any,
) -> LabelledAnswer:
    question, members = _read_answer(connection, access, page, *row)
    return LabelledAnswer(
        label=question.label_of(option),
        labelled=to_datetime(time),
        audited=outcome is not None,
        **members,
    )


def _read_answer(
    connection: Connection,
    access: Access,
    page: QueuePage,
    decision_id: str,
    place: int,
    head: str | None,
    likeliest: str | None,
) -> tuple[RecordedQuestion, dict[str, Any]]:
    """The members of a `RecordedAnswer`. Of one that was in no queue, few words are stored."""
    decision = find_decision(connection, decision_id, access)
    question = decision.questions[place]
    fitted = find_rows(connection, heads, "content", "digest", [(head,)])
    content = msgspec.json.decode(fitted[0].content, type=Content) if fitted else None
    states = stored_states(connection, [decision_id], as_written=page.as_written)
    return question, {
        "decision_id": decision_id,
        "question": question.id,
        "time": time_of(decision_id),
        "state": states.get(decision_id),
        "type": question.type,
        "instructions": content.instructions if content else "",
        "options": [question.label_of(option) for option in range(len(question.options))],
        "descriptions": _descriptions(question, content) if content else question.options,
        "answer": question.label_of(decision.answers[place]),
        "likeliest": [(question.label_of(it), p) for it, p in json.loads(likeliest or "[]")],
    }


def _descriptions(question: RecordedQuestion, fitted: Content) -> list[str]:
    """A request's choice may have another order than the fitted one, whose texts are `NAME: …`."""
    if question.type != "choice":
        return list(fitted.options)
    by_name = {text.partition(": ")[0]: text for text in fitted.options}
    return [name if ": " in name else by_name.get(name, name) for name in question.options]
