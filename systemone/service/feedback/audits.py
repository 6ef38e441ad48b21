"""Each head's audit in the database: its outcomes, its status, and its history."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs
from sqlalchemy import Connection, bindparam, func, select

from systemone.heads.base import Content
from systemone.protocol.feedback import Label
from systemone.service.accounts.registry import to_datetime
from systemone.service.feedback.records import RecordedHead
from systemone.service.feedback.sequential import AuditOutcome, AuditStatus, OptionAudit, advance
from systemone.service.storage.bulk import find_rows, insert_rows, update_rows
from systemone.service.storage.tables import heads, minutes, outcomes

BY_FIRST_USE = heads.c["first_used", "name"]
STATUS_COLUMNS = " ".join(AuditStatus.__struct_fields__)
STATUSES = select(heads.c.digest, *heads.c[AuditStatus.__struct_fields__])
LAST_NUMBER = select(func.max(outcomes.c.number)).where(outcomes.c.head == bindparam("head"))
OUTCOMES_AFTER = (
    select(*outcomes.c[AuditOutcome.__struct_fields__])
    .where(outcomes.c.head == bindparam("head"), outcomes.c.number > bindparam("number"))
    .order_by(outcomes.c.number)
)


class AuditRow(Struct):
    """A line of `systemone feedback status`."""

    question: str
    file: str
    first_used: datetime
    # None where only options' figures are certified.
    max_error: float | None
    drawn: int
    audited: int
    wrong: int
    alarm: datetime | None
    broken: str | None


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
    query = select(*heads.c["digest", "name", "file", "content", "max_error"])
    return [
        RecordedHead(digest, name, file, msgspec.json.decode(content, type=Content), max_error)
        for digest, name, file, content, max_error in connection.execute(
            query.order_by(*BY_FIRST_USE)
        )
    ]


def list_audits(connection: Connection) -> list[AuditRow]:
    query = select(heads).where(heads.c.max_error.is_not(None)).order_by(*BY_FIRST_USE)
    return [
        AuditRow(
            it.name,
            it.file,
            to_datetime(it.first_used),
            it.max_error if it.max_error < 1 else None,
            it.drawn,
            it.audited,
            it.wrong,
            it.alarm and to_datetime(it.alarm),
            it.broken or (it.alarm and "error rate"),
        )
        for it in connection.execute(query)
    ]


def audit_statuses(connection: Connection) -> dict[str, AuditStatus]:
    """By the head's digest."""
    return {digest: _status(*status) for digest, *status in connection.execute(STATUSES)}


def _status(*columns: Any) -> AuditStatus:
    status = AuditStatus(*columns[:-1])
    return structs.replace(status, options=msgspec.json.decode(columns[-1], type=list[OptionAudit]))


def save_outcome(
    connection: Connection, head: str, outcome: AuditOutcome, number: int | None = None
) -> int:
    """Adds one and returns its number, or corrects the one of this `number`.

    A correction runs the test again from its start, since the mistake may have raised the alarm.
    """
    columns = f"max_error wealth {STATUS_COLUMNS}"
    [(max_error, wealth, *members)] = find_rows(connection, heads, columns, "digest", [(head,)])
    status, saved = _status(*members), wealth and msgspec.json.decode(wealth)
    options = [msgspec.json.encode(it).decode() for it in (outcome.answer, outcome.label)]
    if number is None:
        known = connection.scalar(LAST_NUMBER, {"head": head}) or 0
        row = (head, number := known + 1, outcome.time, outcome.wrong, *options)
        insert_rows(connection, outcomes, "head number time wrong answer label", [row])
    else:
        corrected = (head, number, outcome.wrong, *options)
        update_rows(connection, outcomes, "head number wrong answer label", [corrected])
        status, saved, known = status.restarted(), None, 0
    rows = connection.execute(OUTCOMES_AFTER, {"head": head, "number": known}).all()
    new = (AuditOutcome(time, wrong, *map(_option, options)) for time, wrong, *options in rows)
    status, saved = advance(max_error, status, saved, new)
    after = (head, msgspec.json.encode(saved).decode(), *structs.astuple(status))
    update_rows(connection, heads, f"digest wealth {STATUS_COLUMNS}", [after])
    return number


def _option(stored: str | None) -> Label | UnsetType:
    option: Label | UnsetType = UNSET if stored is None else msgspec.json.decode(stored)
    return option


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


def _history(connection: Connection, own: list[RecordedHead], axis: TimeAxis) -> list[Bucket]:
    """The last of `own` is the loaded head."""
    files = {it.digest: it.file for it in own}
    used = select(heads.c.digest, heads.c.alarm).where(heads.c.digest.in_(files))
    alarms = dict(connection.execute(used.order_by(*BY_FIRST_USE)).all())
    order = {digest: place for place, digest in enumerate(alarms)}
    buckets: dict[int, Bucket] = {}

    def bucket_at(time: float, head: str) -> Bucket:
        start = int(time) // axis.seconds * axis.seconds
        bucket = buckets.setdefault(start, Bucket(start))
        bucket.alarm |= (alarms[head] or math.inf) < start + axis.seconds
        return bucket

    audited = select(*outcomes.c["head", "time", "wrong"]).where(outcomes.c.head.in_(files))
    audited = audited.where(outcomes.c.answer.is_distinct_from("null"))
    for head, time, wrong in connection.execute(audited.where(outcomes.c.time >= axis.since)):
        bucket = bucket_at(time, head)
        bucket.audited += 1
        bucket.wrong += wrong

    answered = select(minutes.c.head, func.max(minutes.c.start)).where(minutes.c.head.in_(files))
    before = connection.execute(answered.where(minutes.c.start < axis.since).group_by("head")).all()
    last = max(before, key=lambda it: (it[1], order[it[0]]), default=None)
    current = last[0] if last else next(iter(order), None)
    sums = answered.add_columns(func.sum(minutes.c.answers), func.sum(minutes.c.accepted))
    sums = sums.where(minutes.c.start >= axis.since)
    rows = connection.execute(sums.group_by("head", minutes.c.start // axis.seconds)).all()
    rows = sorted(rows, key=lambda it: (it[1], order[it[0]]))
    for _, of_bucket in groupby(rows, lambda it: it[1] // axis.seconds):
        earlier, latest = current, 0
        for head, minute, answers, accepted in of_bucket:
            bucket = bucket_at(minute, head)
            bucket.answers += int(answers)
            bucket.accepted += int(accepted)
            if head != earlier:
                bucket.files.append(files[head])
            # Of two heads that answered in one minute, the one that was there before gave way.
            if minute > latest or head != earlier:
                current, latest = head, minute
    if current not in (None, own[-1].digest):  # the loaded file has yet to answer
        now = axis.since + (axis.count - 1) * axis.seconds
        buckets.setdefault(now, Bucket(now)).files.append(own[-1].file)
    return [buckets[start] for start in sorted(buckets)]
