"""A fitted question's accepted share, audited error and alarm over time, through all its files."""

import json
import math
from collections.abc import Sequence
from itertools import groupby
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from systemone.heads.base import Content
from systemone.service.feedback.records import RecordedHead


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
    # The files that took the question over in this time.
    files: list[str] = []


class TimeAxis(Struct, frozen=True):
    """Answers are counted by the minute, so a bucket's `seconds` are a multiple of 60."""

    since: int
    count: int
    seconds: int


def recorded_heads(connection: Connection) -> list[RecordedHead]:
    """Every head that has answered, in the order of first use."""
    rows = connection.execute(
        "SELECT digest, name, file, content, max_error FROM heads ORDER BY rowid"
    )
    return [
        RecordedHead(digest, name, file, msgspec.json.decode(content, type=Content), max_error)
        for digest, name, file, content, max_error in rows
    ]


def question_histories(
    connection: Connection, loaded: Sequence[RecordedHead], axis: TimeAxis
) -> list[list[Bucket]]:
    """For each loaded head, the buckets in which something happened, in order of time."""
    digests = {it.digest for it in loaded}
    retired = [it for it in recorded_heads(connection) if it.digest not in digests]
    return [
        _history(connection, [*(it for it in retired if _replaces(head, it, loaded)), head], axis)
        for head in loaded
    ]


def _replaces(head: RecordedHead, retired: RecordedHead, loaded: Sequence[RecordedHead]) -> bool:
    """A question stays itself when either its words or its name changes."""

    def likeness(other: RecordedHead) -> tuple[bool, bool]:
        return other.content == retired.content, other.name == retired.name

    return any(likeness(head)) and likeness(head) == max(map(likeness, loaded))


def _history(connection: Connection, heads: list[RecordedHead], axis: TimeAxis) -> list[Bucket]:
    """The last of `heads` is the loaded one."""
    values = {
        "heads": json.dumps([it.digest for it in heads]),
        "since": axis.since,
        "step": axis.seconds,
        "never": math.inf,
    }
    own = "head IN (SELECT value FROM json_each(:heads))"
    rows = connection.execute(
        f"""SELECT begins, head, max(minute), total(answers), total(accepted), total(labels),
            total(errors), coalesce(alarm, :never)
        FROM heads JOIN (
            SELECT head, start / :step * :step AS begins, start AS minute, answers, accepted,
                0 AS labels, 0 AS errors
            FROM minutes WHERE start >= :since AND {own}
            UNION ALL
            SELECT head, CAST(time AS INTEGER) / :step * :step, NULL, 0, 0, 1, wrong
            FROM outcomes WHERE time >= :since AND {own}
        ) ON head = digest GROUP BY begins, head ORDER BY begins, max(minute), first_used""",
        values,
    ).fetchall()
    [(current,)] = connection.execute(
        f"""SELECT coalesce(
            (SELECT head FROM minutes JOIN heads ON head = digest
                WHERE start < :since AND {own} ORDER BY start DESC, first_used DESC LIMIT 1),
            (SELECT digest AS head FROM heads WHERE {own} ORDER BY first_used LIMIT 1))""",
        values,
    )
    files, buckets = {it.digest: it.file for it in heads}, []
    for start, of_heads in groupby(rows, lambda row: row[0]):
        buckets.append(bucket := Bucket(start))
        earlier, latest = current, 0
        for _, head, minute, answers, accepted, audited, wrong, alarm in of_heads:
            bucket.answers += int(answers)
            bucket.accepted += int(accepted)
            bucket.audited += int(audited)
            bucket.wrong += int(wrong)
            bucket.alarm |= alarm < start + axis.seconds
            if answers and head != earlier:
                bucket.files.append(files[head])
            # Of two heads that answered in one minute, the one that was there before gave way.
            if answers and (minute > latest or head != earlier):
                current, latest = head, minute
    if current not in (None, heads[-1].digest):  # the loaded file has yet to answer
        now = axis.since + (axis.count - 1) * axis.seconds
        if not buckets or buckets[-1].start < now:
            buckets.append(Bucket(now))
        buckets[-1].files.append(heads[-1].file)
    return buckets
