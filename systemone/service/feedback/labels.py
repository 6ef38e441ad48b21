"""Finds a recorded decision, and saves its labels."""

import json
from sqlite3 import Connection
from typing import Any

import msgspec
from msgspec import Struct

from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.protocol.feedback import Feedback, FeedbackRequest, RecordedDecision, SavedLabel
from systemone.protocol.messages import suggest
from systemone.service.feedback import ids
from systemone.service.feedback.access import Access
from systemone.service.feedback.audits import add_outcome, correct_outcome
from systemone.service.feedback.questions import RecordedQuestion, decode_questions


class StoredDecision(Struct):
    id: str
    questions: list[RecordedQuestion]
    answers: list[int]

    def place_of(self, question: str) -> int:
        asked = [it.id for it in self.questions]
        if question not in asked:
            hint = shorten(suggest(question, asked), 300)
            raise invalid(f"labels.{question}", f"is not a question of this decision; {hint}")
        return asked.index(question)


def find_decision(connection: Connection, decision_id: str, access: Access) -> StoredDecision:
    """Another account's decision gets the same error as one that never was."""
    hint = "give the `decision_id` of a response, which begins with `dec_`, not a request id"
    if ids.PATTERN.fullmatch(decision_id):
        hint = "it has expired or been deleted, or it was made by another account or server"
        row = connection.execute(
            """SELECT questions, answers
            FROM decisions JOIN question_sets ON question_sets.id = question_set
            WHERE decisions.id = :id AND (:account IS NULL OR account = :account)""",
            {"id": decision_id, "account": access.account},
        ).fetchone()
        if row:
            return StoredDecision(decision_id, decode_questions(row[0]), json.loads(row[1]))
    message = f"decision_id: there is no decision `{shorten(decision_id)}`; {hint}"
    raise SystemOneError("NOT_FOUND", message, detail={"place": "decision_id"})


def show_decision(connection: Connection, decision_id: str, access: Access) -> RecordedDecision:
    decision = find_decision(connection, decision_id, access)
    answers = zip(decision.questions, decision.answers, strict=True)
    return RecordedDecision(
        decision_id=decision_id,
        time=ids.time_of(decision_id),
        state=stored_state(connection, decision_id),
        answers={question.id: question.label_of(option) for question, option in answers},
        labels=_saved_labels(connection, decision),
    )


def stored_state(connection: Connection, decision_id: str, *, as_written: bool = False) -> Any:
    """`as_written` keeps each decimal's digits, as the prompt did, in a `msgspec.Raw`."""
    row = connection.execute(
        "SELECT state FROM states WHERE decision = ?", [decision_id]
    ).fetchone()
    decoder = msgspec.json.Decoder(float_hook=msgspec.Raw if as_written else None)
    return row and decoder.decode(row[0])


def save_labels(
    connection: Connection, request: FeedbackRequest, access: Access, now: float
) -> Feedback:
    """All of them or none. A later label replaces an earlier one, unless that is a reviewer's."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        decision = find_decision(connection, request.decision_id, access)
        if request.audit:
            access.require_reviewer()
        overruled = []
        for id, label in request.labels.items():
            place = decision.place_of(id)
            option = decision.questions[place].option_of(label)
            if _save_label(connection, (decision.id, place), option, access, now):
                wrong = option != decision.answers[place]
                _close_review(connection, (decision.id, place), wrong, request.audit, now)
            else:
                overruled.append((id, decision.questions[place].label_of(option)))
        saved = _saved_labels(connection, decision)
    return Feedback(decision.id, saved, [id for id, it in overruled if it != saved[id].label])


def _save_label(
    connection: Connection, key: tuple[str, int], option: int | None, access: Access, now: float
) -> bool:
    saved = connection.execute(
        """INSERT INTO labels VALUES (?, ?, ?, ?, ?) ON CONFLICT (decision, question) DO UPDATE SET
            time = iif(option IS excluded.option, time, excluded.time),
            option = excluded.option,
            by_reviewer = excluded.by_reviewer
        WHERE excluded.by_reviewer >= by_reviewer""",
        [*key, option, access.reviewer, now],
    )
    return bool(saved.rowcount)


def _close_review(
    connection: Connection, key: tuple[str, int], wrong: bool, audit: bool, now: float
) -> None:
    """Corrections are mostly of mistakes, so one neither answers an audit nor takes its place."""
    where = "WHERE decision = ? AND question = ?"
    review = connection.execute(
        f"SELECT head, reason, outcome FROM reviews {where}", key
    ).fetchone()
    if review is None:
        return
    head, reason, outcome = review
    if reason == "audit":
        if outcome is not None:
            correct_outcome(connection, head, outcome, wrong)
        elif audit:
            outcome = add_outcome(connection, head, wrong, now)
        else:
            return
    connection.execute(
        f"UPDATE reviews SET waiting = 0, outcome = ?, labelled = coalesce(labelled, ?) {where}",
        [outcome, now, *key],
    )


def _saved_labels(connection: Connection, decision: StoredDecision) -> dict[str, SavedLabel]:
    rows = connection.execute(
        """SELECT question, option, outcome IS NOT NULL
        FROM labels LEFT JOIN reviews USING (decision, question)
        WHERE decision = ? ORDER BY question""",
        [decision.id],
    )
    return {
        decision.questions[place].id: SavedLabel(
            decision.questions[place].label_of(option),
            correct=option == decision.answers[place],
            audited=bool(audited),
        )
        for place, option, audited in rows
    }
