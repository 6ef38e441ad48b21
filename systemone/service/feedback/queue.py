"""The answers that wait for a label, in the audit sample or as abstentions, and the labelled."""

import json
from collections.abc import Collection, Iterable
from datetime import datetime
from sqlite3 import Connection
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from systemone.heads.base import Content
from systemone.protocol.feedback import Label, Reason, RecordedAnswer, ReviewItem, ReviewQueue
from systemone.service.accounts.registry import to_datetime
from systemone.service.feedback.access import Access
from systemone.service.feedback.ids import time_of
from systemone.service.feedback.labels import find_decision, stored_state
from systemone.service.feedback.questions import RecordedQuestion

T = TypeVar("T", bound=RecordedAnswer)

# A page ends early once its states and options are this long together.
MAX_PAGE_CHARACTERS = 4_000_000
CHOSEN = """(:account IS NULL OR account = :account)
    AND (:heads IS NULL OR head IN (SELECT value FROM json_each(:heads)))"""


class QueuePage(Struct, frozen=True, kw_only=True):
    # The digests of the heads whose answers are listed. None: all.
    heads: Collection[str] | None = None
    limit: int = 50
    offset: int = 0
    # Whether a state's decimals keep their digits.
    as_written: bool = False

    def values(self, access: Access) -> dict[str, Any]:
        heads = None if self.heads is None else json.dumps(list(self.heads))
        return msgspec.structs.asdict(self) | {"heads": heads, "account": access.account}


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
    waiting = f"FROM reviews WHERE waiting AND reason = :reason AND {CHOSEN}"
    values = page.values(access) | {"reason": reason}
    with connection:
        connection.execute("BEGIN")
        [(count,)] = connection.execute(f"SELECT count(*) {waiting}", values)
        rows = connection.execute(
            f"""SELECT decision, question, head, likeliest {waiting}
            ORDER BY decision DESC LIMIT :limit OFFSET :offset""",
            values,
        ).fetchall()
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
    values = page.values(access) | {"reviewer": access.reviewer, "only_wrong": only_wrong}
    with connection:
        connection.execute("BEGIN")
        rows = connection.execute(
            f"""SELECT option, time, outcome, decision, question, head, likeliest
            FROM reviews JOIN labels USING (decision, question)
            WHERE labelled IS NOT NULL AND (:reviewer OR reason = 'abstained') AND {CHOSEN}
                AND (NOT :only_wrong OR (
                    SELECT wrong FROM outcomes WHERE head = reviews.head AND number = outcome))
            ORDER BY labelled DESC LIMIT :limit OFFSET :offset""",
            values,
        ).fetchall()
        return _first_that_fit(_labelled(connection, access, page, *row) for row in rows)


def labels_of(
    connection: Connection, decision_id: str, access: Access, page: QueuePage
) -> list[LabelledAnswer]:
    """Every label of one decision, also those of answers that were in no queue."""
    with connection:
        connection.execute("BEGIN")
        find_decision(connection, decision_id, access)
        rows = connection.execute(
            """SELECT option, time, outcome, decision, question, head, likeliest
            FROM labels LEFT JOIN (
                SELECT * FROM reviews WHERE decision = :id AND labelled IS NOT NULL
            ) USING (decision, question)
            WHERE decision = :id ORDER BY question LIMIT :limit OFFSET :offset""",
            page.values(access) | {"id": decision_id},
        ).fetchall()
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
    fitted = connection.execute("SELECT content FROM heads WHERE digest = ?", [head]).fetchone()
    content = fitted and msgspec.json.decode(fitted[0], type=Content)
    return question, {
        "decision_id": decision_id,
        "question": question.id,
        "time": time_of(decision_id),
        "state": stored_state(connection, decision_id, as_written=page.as_written),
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
