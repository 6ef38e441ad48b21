"""The answers that wait for a label: the audit sample, and those that were not accepted."""

import json
from collections.abc import Collection
from sqlite3 import Connection

import msgspec

from systemone.heads.base import Content
from systemone.protocol.feedback import Reason, ReviewItem, ReviewQueue
from systemone.service.feedback.access import Access
from systemone.service.feedback.ids import time_of
from systemone.service.feedback.labels import find_decision, stored_state
from systemone.service.feedback.questions import RecordedQuestion

# A page ends early once its states and options are this long together.
MAX_PAGE_CHARACTERS = 4_000_000


def review_queue(
    connection: Connection,
    reason: Reason,
    access: Access,
    *,
    heads: Collection[str] | None = None,
    limit: int = 50,
    offset: int = 0,
) -> ReviewQueue:
    """The newest first, since those show a change soonest. `heads` are digests; None is all."""
    if reason == "audit":
        access.require_reviewer()
    waiting = """FROM reviews WHERE waiting AND reason = :reason
        AND (:account IS NULL OR account = :account)
        AND (:heads IS NULL OR head IN (SELECT value FROM json_each(:heads)))"""
    values = {
        "reason": reason,
        "account": access.account,
        "heads": None if heads is None else json.dumps(list(heads)),
        "limit": limit,
        "offset": offset,
    }
    items, characters = [], 0
    with connection:
        connection.execute("BEGIN")
        [(count,)] = connection.execute(f"SELECT count(*) {waiting}", values)
        for *row, length in connection.execute(
            f"""SELECT decision, question, head, likeliest,
                (SELECT length(state) FROM states WHERE states.decision = reviews.decision)
            {waiting} ORDER BY decision DESC LIMIT :limit OFFSET :offset""",
            values,
        ).fetchall():
            items.append(_item(connection, reason, access, *row))
            characters += (length or 0) + sum(map(len, items[-1].descriptions))
            if characters > MAX_PAGE_CHARACTERS:
                break
    return ReviewQueue(items, count)


def _item(
    connection: Connection,
    reason: Reason,
    access: Access,
    decision_id: str,
    place: int,
    head: str,
    likeliest: str,
) -> ReviewItem:
    decision = find_decision(connection, decision_id, access)
    question = decision.questions[place]
    [(encoded,)] = connection.execute("SELECT content FROM heads WHERE digest = ?", [head])
    content = msgspec.json.decode(encoded, type=Content)
    return ReviewItem(
        decision_id=decision_id,
        question=question.id,
        reason=reason,
        time=time_of(decision_id),
        state=stored_state(connection, decision_id),
        type=question.type,
        instructions=content.instructions,
        options=[question.label_of(option) for option in range(len(question.options))],
        descriptions=_descriptions(question, content),
        answer=question.label_of(decision.answers[place]),
        likeliest=[(question.label_of(option), p) for option, p in json.loads(likeliest)],
    )


def _descriptions(question: RecordedQuestion, fitted: Content) -> list[str]:
    """A request's choice may have another order than the fitted one, whose texts are `NAME: …`."""
    if question.type != "choice":
        return list(fitted.options)
    by_name = {text.partition(": ")[0]: text for text in fitted.options}
    return [name if ": " in name else by_name.get(name, name) for name in question.options]
