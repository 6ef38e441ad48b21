"""Who may see and label a recorded decision, how it is found, and how its labels are saved."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Row, bindparam, select

from systemone.config.settings import FeedbackSettings
from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.protocol.feedback import Feedback, FeedbackRequest, RecordedDecision, SavedLabel
from systemone.protocol.messages import suggest
from systemone.service.accounts.registry import Caller
from systemone.service.accounts.replays import ANONYMOUS
from systemone.service.feedback import retention
from systemone.service.feedback.audits import save_outcome
from systemone.service.feedback.records import (
    ID_PATTERN,
    RecordedQuestion,
    decode_questions,
    time_of,
)
from systemone.service.feedback.sequential import AuditOutcome
from systemone.service.storage.bulk import find_rows, insert_rows, update_rows
from systemone.service.storage.database import database_of, reading, writing
from systemone.service.storage.tables import decisions, labels, question_sets, reviews, states

DECISION = select(decisions.c.account, question_sets.c.questions, decisions.c.answers).where(
    decisions.c.id == bindparam("id"), question_sets.c.id == decisions.c.question_set
)
LABELS = select(labels).where(labels.c.decision == bindparam("id"))
REVIEWS = select(reviews).where(reviews.c.decision == bindparam("id"))
# A label, with the review of its answer if there is one.
REVIEWED = (reviews.c.decision == labels.c.decision) & (reviews.c.question == labels.c.question)
SAVED = (
    select(labels.c.question, labels.c.option, reviews.c.outcome)
    .outerjoin_from(labels, reviews, REVIEWED)
    .where(labels.c.decision == bindparam("id"))
    .order_by(labels.c.question)
)


class Access(Struct, frozen=True):
    # None: every account's decisions.
    account: int | None
    reviewer: bool
    # A guest shares its account with strangers, so it reaches a decision only by its id.
    guest: bool = False
    # The id of its key. Without keys, callers cannot be told apart.
    key: str | None = None

    @classmethod
    def of(cls, caller: Caller | None, settings: FeedbackSettings) -> "Access":
        """With no `caller`, the access of the operator of a server that has no keys."""
        if caller is None:
            return cls(ANONYMOUS, reviewer=True)
        sees_all = caller.reviewer and settings.reviewers_see_all
        return cls(None if sees_all else caller.account, caller.reviewer, key=caller.key)

    def refuse_guest(self, subject: str) -> None:
        if self.guest:
            raise SystemOneError(
                "FORBIDDEN",
                f"{subject} need the token that this server printed when it started; send "
                "`Authorization: Bearer TOKEN`, or give it as `api_key`",
            )

    def require_reviewer(self, subject: str = "audits") -> None:
        self.refuse_guest(subject)
        if not self.reviewer:
            raise SystemOneError(
                "FORBIDDEN",
                f"{subject} are for reviewers; the server's owner makes an account one with "
                "`systemone accounts set NAME --reviewer`",
            )


GUEST = Access(ANONYMOUS, reviewer=False, guest=True)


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
    if not ID_PATTERN.fullmatch(decision_id):
        hint = "give the `decision_id` of a response, which begins with `dec_`, not a request id"
        raise no_decision(decision_id, hint)
    row = connection.execute(DECISION, {"id": decision_id}).first()
    if row is None or access.account not in (None, row.account):
        raise no_decision(
            decision_id,
            "it has expired or been deleted, it is another account's or another database's, or "
            "its server stopped before storing it",
        )
    answers = msgspec.json.decode(row.answers)
    return StoredDecision(decision_id, decode_questions(row.questions), answers)


def no_decision(decision_id: str, hint: str) -> SystemOneError:
    message = f"decision_id: there is no decision `{shorten(decision_id)}`; {hint}"
    return SystemOneError("NOT_FOUND", message, detail={"place": "decision_id"})


def show_decision(connection: Connection, decision_id: str, access: Access) -> RecordedDecision:
    with reading(connection):
        decision = find_decision(connection, decision_id, access)
        answers = zip(decision.questions, decision.answers, strict=True)
        return RecordedDecision(
            decision_id=decision_id,
            time=time_of(decision_id),
            state=stored_states(connection, [decision_id]).get(decision_id),
            answers={question.id: question.label_of(option) for question, option in answers},
            labels=_saved_labels(connection, decision),
        )


def stored_states(
    connection: Connection, decision_ids: Collection[str], *, as_written: bool = False
) -> dict[str, Any]:
    """`as_written` keeps each decimal's digits, as the prompt did, in a `msgspec.Raw`."""
    decoder = msgspec.json.Decoder(float_hook=msgspec.Raw if as_written else None)
    wanted = [(id,) for id in decision_ids]
    rows = find_rows(connection, states, "decision state", "decision", wanted)
    return {id: decoder.decode(state) for id, state in rows}


def delete_decisions(
    connection: Connection, decision_ids: Collection[str], access: Access, *, only_states: bool
) -> int:
    """All of them, or none if one is unknown. Returns how many."""
    deleted = 0
    with writing(connection):
        for id in dict.fromkeys(decision_ids):
            find_decision(connection, id, access)
            deleted += retention.delete(connection, decisions.c.id == id, only_states=only_states)
    database_of(connection).erase_deleted(connection)
    return deleted


def save_labels(
    connection: Connection, request: FeedbackRequest, access: Access, now: float, max_bytes: int
) -> Feedback:
    """All of them or none."""
    with writing(connection):
        decision = find_decision(connection, id := request.decision_id, access)
        if request.audit:
            access.require_reviewer()
        earlier = {it.question: it for it in connection.execute(LABELS, {"id": id})}
        queued = {it.question: it for it in connection.execute(REVIEWS, {"id": id})}
        rows, closed, overruled, added = [], [], [], 0
        for name, label in request.labels.items():
            place = decision.place_of(name)
            option = decision.questions[place].option_of(label)
            old, review = earlier.get(place), queued.get(place)
            answers_audit = request.audit and _awaits_audit(review)
            if old and not answers_audit and not _may_replace(old, request, access):
                if option != old.option:
                    overruled.append(name)
                continue
            added += old is None
            time = old.time if old and old.option == option else now
            rows.append((id, place, option, access.reviewer, time, access.key))
            # Corrections are mostly of mistakes, so one neither answers an audit nor ends its wait.
            if review and (answers_audit or not _awaits_audit(review)):
                outcome = review.outcome
                if answers_audit or (outcome and not (old and old.option == option)):
                    outcome = _audit(connection, decision, review, option, now)
                closed.append((id, place, False, outcome, review.labelled or now))
        if added:
            retention.keep(connection, id, added, max_bytes)
        columns = "decision question option by_reviewer time author"
        insert_rows(connection, labels, columns, rows, "replace")
        update_rows(connection, reviews, "decision question waiting outcome labelled", closed)
        return Feedback(id, _saved_labels(connection, decision), overruled)


def _may_replace(old: Row[Any], request: FeedbackRequest, access: Access) -> bool:
    """A reviewer's label gives way only to a reviewer, and to another one only if that asks."""
    if not old.by_reviewer:
        return True
    is_own = old.author in (None, access.key)
    return access.reviewer and (is_own if request.replace is None else request.replace)


def _awaits_audit(review: Row[Any] | None) -> bool:
    return review is not None and review.reason == "audit" and review.outcome is None


def _audit(
    connection: Connection,
    decision: StoredDecision,
    review: Row[Any],
    option: int | None,
    now: float,
) -> int:
    """Returns the number of its outcome."""
    question, answer = decision.questions[review.question], decision.answers[review.question]
    given, right = question.label_of(answer if review.accepted else None), question.label_of(option)
    outcome = AuditOutcome(now, review.accepted and option != answer, given, right)
    return save_outcome(connection, review.head, outcome, review.outcome)


def _saved_labels(connection: Connection, decision: StoredDecision) -> dict[str, SavedLabel]:
    return {
        decision.questions[place].id: SavedLabel(
            decision.questions[place].label_of(option),
            correct=option == decision.answers[place],
            audited=outcome is not None,
        )
        for place, option, outcome in connection.execute(SAVED, {"id": decision.id})
    }
