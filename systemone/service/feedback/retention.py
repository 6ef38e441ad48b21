"""Counts what each account stores, and deletes decisions: by age, by the size cap, and on request.

A labelled decision is never deleted to make room. Past the cap, the account with the most
unlabelled bytes loses its oldest, so that no account's traffic pushes out another's audits.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeAlias

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, LargeBinary, cast, func, select, true

from systemone.config.settings import MIB, FeedbackSettings
from systemone.protocol.errors import SystemOneError
from systemone.service.feedback.records import Record, first_id_at
from systemone.service.storage.bulk import find_rows, insert_rows, update_rows
from systemone.service.storage.database import database_of, writing
from systemone.service.storage.tables import (
    decisions,
    limits,
    minutes,
    question_sets,
    shares,
    states,
)

DAY = 86_400
UNLABELLED_DAYS = 30
# In one transaction, so that no deletion holds up the recording for long.
MAX_DELETED = 4096
# Roughly what a row takes with its indexes, besides a state's text.
DECISION_BYTES, STATE_BYTES, REVIEW_BYTES, LABEL_BYTES = 200, 100, 350, 100
# The part of the cap that labels may not take, so that new decisions can still be found.
UNLABELLED_SHARE = 0.1
# An account's labelled bytes may be this many times the room that is left for labels. So one
# account alone gets 80% of the cap, and there is always room for a smaller one.
ROOM_RATIO = 8

Condition: TypeAlias = ColumnElement[bool]
SHARES = select(shares).order_by(shares.c.bytes.desc())
LIMITS = select(limits.c.retention_days, limits.c.max_bytes)


class Retention(Struct, frozen=True):
    # None: labelled decisions stay.
    days: float | None
    max_bytes: int


def save_limits(connection: Connection, settings: FeedbackSettings) -> None:
    row = (0, settings.retention_days, settings.max_bytes)
    if connection.execute(LIMITS).first() != row[1:]:
        with writing(connection):
            insert_rows(connection, limits, "id retention_days max_bytes", [row], "replace")


def limits_of(connection: Connection, own: FeedbackSettings) -> Retention:
    """A server's win, so that no script deletes what it would keep."""
    return Retention(*connection.execute(LIMITS).first() or (own.retention_days, own.max_bytes))


def size_of(record: Record) -> int:
    size = DECISION_BYTES + (STATE_BYTES + len(record.state.encode()) if record.state else 0)
    for answer in record.fitted:
        size += REVIEW_BYTES * (answer.reason is not None)
    return size


def count_bytes(connection: Connection, changes: Iterable[tuple[int, bool, int]]) -> None:
    """Each change is an account, whether the bytes are labelled, and how many more there are."""
    sums: Counter[tuple[int, bool]] = Counter()
    for account, labelled, size in changes:
        sums[account, labelled] += int(size)
    rows = [(*key, size) for key, size in sums.items() if size]
    insert_rows(connection, shares, "account labelled bytes", rows, "add")


def recount(connection: Connection) -> None:
    """Within the caller's transaction, after rows were copied in."""
    connection.execute(shares.delete())
    for table in (decisions, question_sets):
        owner = table.c["account", "labelled"]
        sums = select(*owner, func.sum(table.c.size)).group_by(*owner)
        count_bytes(
            connection, [(it.account, it.labelled, it[-1]) for it in connection.execute(sums)]
        )


def keep(connection: Connection, decision_id: str, new_labels: int, max_bytes: int) -> None:
    """Within the caller's transaction, marks a decision as labelled, if there is room for it."""
    columns = "id account labelled size"
    [decision] = find_rows(connection, decisions, f"{columns} question_set", "id", [(decision_id,)])
    [asked] = find_rows(connection, question_sets, columns, "id", [(decision.question_set,)])
    if not decision.labelled:
        _check_room(connection, decision.account, max_bytes)
    changes = []
    for table, row, more in (
        (decisions, decision, LABEL_BYTES * new_labels),
        (question_sets, asked, 0),
    ):
        if more or not row.labelled:
            update_rows(connection, table, "id labelled size", [(row.id, True, row.size + more)])
            changes += [
                (row.account, row.labelled, -row.size),
                (row.account, True, row.size + more),
            ]
    count_bytes(connection, changes)


def _check_room(connection: Connection, account: int, max_bytes: int) -> None:
    rows = connection.execute(SHARES).all()
    labelled = {it.account: it.bytes for it in rows if it.labelled}
    room = (1 - UNLABELLED_SHARE) * _capacity(connection, rows, max_bytes) - sum(labelled.values())
    if labelled.get(account, 0) > ROOM_RATIO * room:
        raise SystemOneError(
            "OVERLOADED",
            "no label was saved, since labelled decisions fill `feedback.max_bytes` "
            f"({max_bytes:,}); the server's owner can raise it, or export them and then run "
            "`systemone feedback delete`",
            detail={"place": "feedback.max_bytes"},
        )


def _capacity(connection: Connection, rows: Iterable[Any], max_bytes: int) -> float:
    """The cap in counted bytes, which is lower where the file takes more than was counted."""
    counted, used = sum(it.bytes for it in rows), database_of(connection).used_bytes(connection)
    return max_bytes * counted / used if used > counted > 0 else max_bytes


def evict(connection: Connection, max_bytes: int) -> None:
    step = min(max_bytes // 50, MIB)
    while _over_cap(connection, max_bytes):
        with writing(connection):
            largest_first = _over_cap(connection, max_bytes)
            if not any(_delete_oldest(connection, it, step) for it in largest_first):
                return


def _over_cap(connection: Connection, max_bytes: int) -> list[int]:
    """The accounts with unlabelled bytes, the largest first, or none while all of them fit."""
    rows = connection.execute(SHARES).all()
    unlabelled = {it.account: it.bytes for it in rows if not it.labelled}
    fits = sum(it.bytes for it in rows) <= _capacity(connection, rows, max_bytes)
    return [] if fits or sum(unlabelled.values()) <= UNLABELLED_SHARE * max_bytes else [*unlabelled]


def _delete_oldest(connection: Connection, account: int, size: int) -> int:
    """Unlabelled decisions of about this many bytes, as if each had a question set of its own."""
    own = (decisions.c.account == account) & ~decisions.c.labelled
    asked = select(question_sets.c.size).where(question_sets.c.id == decisions.c.question_set)
    oldest = select(decisions.c.id, (decisions.c.size + asked.scalar_subquery()).label("size"))
    first = oldest.where(own).order_by(decisions.c.id).limit(MAX_DELETED).subquery()
    before = func.sum(first.c.size).over(order_by=first.c.id) - first.c.size
    summed = select(first.c.id, before.label("before")).subquery()
    last = connection.scalar(select(func.max(summed.c.id)).where(summed.c.before < size))
    return delete(connection, own & (decisions.c.id <= last)) if last else 0


def expire(connection: Connection, days: float | None, now: float) -> int:
    """Deletes some of the decisions that are too old. Returns how many."""
    before, deleted = now - (days or UNLABELLED_DAYS) * DAY, 0
    for account, labelled, _ in connection.execute(SHARES).all():
        if deleted < MAX_DELETED and (days or not labelled):
            own = (decisions.c.account == account) & (decisions.c.labelled == labelled)
            if chosen := _first(connection, own & (decisions.c.id < first_id_at(before))):
                with writing(connection):
                    deleted += delete(connection, chosen[0])
    old = minutes.c.start < int(before) - 60
    if connection.scalar(select(minutes.c.head).where(old).limit(1)):
        with writing(connection):
            connection.execute(minutes.delete().where(old))
    if deleted:
        database_of(connection).erase_deleted(connection)
    return deleted


def delete_matching(
    connection: Connection, account: int | None, before: float, *, only_states: bool
) -> int:
    """An account's decisions, or everyone's, from before a time. Returns how many."""
    own = true() if account is None else decisions.c.account == account
    own &= decisions.c.id < first_id_at(before)
    deleted, last = 0, ""
    while found := _first(connection, own & (decisions.c.id > last)):
        chosen, last = found
        with writing(connection):
            deleted += delete(connection, chosen, only_states=only_states)
    database_of(connection).erase_deleted(connection)
    return deleted


def _first(connection: Connection, chosen: Condition) -> tuple[Condition, str] | None:
    """As many of the oldest as one transaction may delete, and the last of their ids."""
    oldest = select(decisions.c.id).where(chosen).order_by(decisions.c.id).limit(MAX_DELETED)
    last = connection.scalar(select(func.max(oldest.subquery().c.id)))
    return (chosen & (decisions.c.id <= last), last) if last else None


def delete(connection: Connection, chosen: Condition, *, only_states: bool = False) -> int:
    """Within the caller's transaction, with all that is theirs. Returns how many."""
    if only_states:
        return _delete_states(connection, chosen)
    group = decisions.c["account", "labelled", "question_set"]
    sums = select(*group, func.sum(decisions.c.size)).where(chosen).group_by(*group)
    rows = connection.execute(sums).all()
    deleted = connection.execute(decisions.delete().where(chosen)).rowcount
    users = select(decisions.c.id).where(decisions.c.question_set == question_sets.c.id)
    unused = question_sets.c.id.in_({it.question_set for it in rows}) & ~users.exists()
    sets = connection.execute(select(*question_sets.c["account", "labelled", "size"]).where(unused))
    count_bytes(connection, [(it.account, it.labelled, -it[-1]) for it in (*rows, *sets)])
    connection.execute(question_sets.delete().where(unused))
    return deleted


def _delete_states(connection: Connection, chosen: Condition) -> int:
    if connection.dialect.name == "sqlite":  # it has had `octet_length` only since 3.43
        length = func.length(cast(states.c.state, LargeBinary))
    else:
        length = func.octet_length(states.c.state)
    query = select(*decisions.c["id", "account", "labelled", "size"], STATE_BYTES + length)
    rows = connection.execute(query.join_from(decisions, states).where(chosen)).all()
    connection.execute(states.delete().where(states.c.decision.in_([it.id for it in rows])))
    update_rows(connection, decisions, "id size", [(it.id, it.size - it[-1]) for it in rows])
    count_bytes(connection, [(it.account, it.labelled, -it[-1]) for it in rows])
    return len(rows)
