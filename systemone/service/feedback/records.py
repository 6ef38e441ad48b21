"""Decisions on their way to the database, and the statements that write a batch of them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from systemone.config.versioned import fingerprint
from systemone.heads.base import Content, Head
from systemone.protocol.feedback import Reason
from systemone.service.feedback.questions import RecordedQuestion, question_digest


class QuestionSet(Struct, frozen=True):
    id: int
    json: str

    @classmethod
    def of(cls, questions: list[RecordedQuestion]) -> "QuestionSet":
        encoded = msgspec.json.encode(questions)
        id = int.from_bytes(hashlib.sha256(encoded).digest()[:8], signed=True)
        return cls(id, encoded.decode())


class RecordedHead(Struct, frozen=True):
    digest: str
    name: str
    file: str
    content: Content
    max_error: float | None

    @classmethod
    def of(cls, it: Head) -> "RecordedHead":
        max_error = it.threshold.max_error if it.threshold else None
        return cls(it.digest, it.id, it.file, it.content, max_error)

    @property
    def question(self) -> str:
        return fingerprint(self.name, question_digest(self.content))


class FittedAnswer(Struct, gc=False):
    # Its place in the request.
    question: int
    head: RecordedHead
    accepted: bool
    # Why it waits for a label, and then its likeliest options' indices and probabilities.
    reason: Reason | None = None
    likeliest: Sequence[tuple[int, float]] = ()


class Record(Struct, gc=False):
    id: str
    account: int
    questions: QuestionSet
    # The index of each question's likeliest option.
    answers: list[int]
    # As JSON.
    state: str | None = None
    fitted: Sequence[FittedAnswer] = ()


def write_records(connection: Connection, records: list[Record], now: float) -> None:
    """Within the caller's transaction."""
    sets = {it.questions.id: it.questions.json for it in records}
    _insert(connection, "OR IGNORE INTO question_sets", list(sets.items()))
    decisions = [(it.id, it.account, it.questions.id, it.answers) for it in records]
    _insert(connection, "INTO decisions", decisions)
    _insert(connection, "INTO states", [(it.id, it.state) for it in records if it.state])
    reviews = [
        (record.id, it.question, record.account, it.head.digest, it.reason, it.likeliest)
        for record in records
        for it in record.fitted
        if it.reason
    ]
    _insert(
        connection, "INTO reviews (decision, question, account, head, reason, likeliest)", reviews
    )
    _count(connection, [it for record in records for it in record.fitted], now)


def _insert(connection: Connection, target: str, rows: Sequence[Sequence[object]]) -> None:
    """In one statement: `executemany` would take the GIL from the event loop for every row."""
    if rows:
        columns = ", ".join(f"json_extract(value, '$[{index}]')" for index in range(len(rows[0])))
        statement = f"INSERT {target} SELECT {columns} FROM json_each(?)"
        connection.execute(statement, [msgspec.json.encode(rows).decode()])


def _count(connection: Connection, fitted: list[FittedAnswer], now: float) -> None:
    _add_heads(connection, {it.head.digest: it.head for it in fitted}.values(), now)
    answers = Counter(it.head.digest for it in fitted)
    accepted = Counter(it.head.digest for it in fitted if it.accepted)
    drawn = Counter(it.head.digest for it in fitted if it.reason == "audit")
    connection.executemany(
        """INSERT INTO minutes VALUES (?, ?, ?, ?) ON CONFLICT (start, head) DO UPDATE
        SET answers = answers + excluded.answers, accepted = accepted + excluded.accepted""",
        [(int(now // 60 * 60), head, count, accepted[head]) for head, count in answers.items()],
    )
    connection.executemany(
        "UPDATE heads SET drawn = drawn + ?2 WHERE digest = ?1", list(drawn.items())
    )


def _add_heads(connection: Connection, heads: Iterable[RecordedHead], now: float) -> None:
    rows = [
        (it.digest, it.question, it.name, it.file, it.content, it.max_error, now) for it in heads
    ]
    columns = "digest, question, name, file, content, max_error, first_used"
    _insert(connection, f"OR IGNORE INTO heads ({columns})", rows)
