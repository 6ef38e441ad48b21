"""Each fitted question's accepted share, audited error and alarm over time."""

import math
from collections import defaultdict
from sqlite3 import Connection

from msgspec import Struct


class Bucket(Struct):
    # Unix seconds.
    start: int
    answers: int = 0
    accepted: int = 0
    # The labels that were given in this time, and the wrong answers among them.
    audited: int = 0
    wrong: int = 0
    # Whether a head that answered or was audited in this time had its alarm by the end of it.
    alarm: bool = False


class QuestionHistory(Struct):
    """One question, through all the files that have answered it."""

    name: str
    # Their digests, in the order of first use. `max_error` is the last one's.
    heads: list[str]
    max_error: float | None
    # In order of time, and only those in which something happened.
    buckets: list[Bucket]


def question_histories(
    connection: Connection, since: float, bucket_seconds: int
) -> list[QuestionHistory]:
    """Answers are counted by the minute, so `bucket_seconds` is a multiple of 60."""
    rows = connection.execute(
        """SELECT question, coalesce(alarm, :never), begins, total(answers), total(accepted),
            total(labels), total(errors)
        FROM heads JOIN (
            SELECT head, start / :step * :step AS begins, answers, accepted,
                0 AS labels, 0 AS errors
            FROM minutes WHERE start > :since - 60
            UNION ALL
            SELECT head, CAST(time AS INTEGER) / :step * :step, 0, 0, 1, wrong
            FROM outcomes WHERE time >= :since
        ) ON head = digest GROUP BY begins, head ORDER BY begins""",
        {"since": since, "step": bucket_seconds, "never": math.inf},
    )
    buckets: dict[str, dict[int, Bucket]] = defaultdict(dict)
    for question, alarm, start, answers, accepted, audited, wrong in rows:
        bucket = buckets[question].setdefault(start, Bucket(start))
        bucket.answers += int(answers)
        bucket.accepted += int(accepted)
        bucket.audited += int(audited)
        bucket.wrong += int(wrong)
        bucket.alarm |= alarm < start + bucket_seconds
    histories: dict[str, QuestionHistory] = {}
    for question, digest, name, max_error in connection.execute(
        "SELECT question, digest, name, max_error FROM heads ORDER BY rowid"
    ):
        earlier = histories[question].heads if question in histories else []
        own = list(buckets[question].values())
        histories[question] = QuestionHistory(name, [*earlier, digest], max_error, own)
    return list(histories.values())
