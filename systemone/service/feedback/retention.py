"""Deletes decisions with their states and labels: by age, by the size cap, and on request."""

from collections.abc import Collection
from sqlite3 import Connection

from systemone.config.settings import MIB, FeedbackSettings
from systemone.service.feedback.access import Access
from systemone.service.feedback.ids import first_id_at
from systemone.service.feedback.labels import find_decision

DAY = 86_400
# In one transaction, so that no deletion holds up the recording for long.
MAX_DELETED = 4096


def set_limits(connection: Connection, settings: FeedbackSettings) -> None:
    values = [settings.retention_days, settings.max_bytes]
    connection.execute("REPLACE INTO limits VALUES (0, ?, ?)", values)


def limits(connection: Connection, own: FeedbackSettings) -> tuple[float, int]:
    """The days and bytes to keep. A server's win, so that no script deletes what it would keep."""
    saved = connection.execute("SELECT retention_days, max_bytes FROM limits").fetchone()
    days, max_bytes = saved or (own.retention_days, own.max_bytes)
    return days, max_bytes


def expire(connection: Connection, before: float) -> int:
    """Deletes some of the decisions that are older. Returns how many."""
    connection.execute("DELETE FROM minutes WHERE start < ? - 60", [before])
    return _delete_oldest(connection, "id < :id", {"id": first_id_at(before)})


def evict(connection: Connection, max_bytes: int) -> None:
    """Labelled decisions go last, but never leave the others less than half of the rows."""
    if used_bytes(connection) <= max_bytes:
        return
    # Some room is left, so that not every write has to evict.
    target, count = max_bytes - min(max_bytes // 50, MIB), 1
    while used_bytes(connection) > target:
        [(spare_labelled,)] = connection.execute(
            """SELECT EXISTS (SELECT 1 FROM decisions
                LIMIT 1 OFFSET 2 * (SELECT count(DISTINCT decision) FROM labels))"""
        )
        unlabelled = "NOT EXISTS (SELECT 1 FROM labels WHERE decision = id)"
        if not _delete_oldest(connection, unlabelled if spare_labelled else "1", {}, count):
            return
        count = min(2 * count, MAX_DELETED)


def used_bytes(connection: Connection) -> int:
    [(size,)] = connection.execute(
        """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    )
    return int(size)


def delete_decisions(
    connection: Connection, decision_ids: Collection[str], access: Access, *, only_states: bool
) -> int:
    """All of them, or none if one is unknown. Returns how many."""
    deleted = 0
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for id in dict.fromkeys(decision_ids):
            find_decision(connection, id, access)
            deleted += connection.execute(_deletion(only_states), [id]).rowcount
    empty_log(connection)
    return deleted


def delete_matching(
    connection: Connection, account: int | None, before: float, *, only_states: bool
) -> int:
    """An account's decisions, or everyone's, from before a time. Returns how many."""
    values = {"account": account, "end": first_id_at(before), "last": ""}
    deleted = 0
    while chosen := connection.execute(
        f"""SELECT id FROM decisions WHERE id > :last AND id < :end
            AND (:account IS NULL OR account = :account) ORDER BY id LIMIT {MAX_DELETED}""",
        values,
    ).fetchall():
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            deleted += connection.executemany(_deletion(only_states), chosen).rowcount
        values["last"] = chosen[-1][0]
    empty_log(connection)
    return deleted


def empty_log(connection: Connection) -> None:
    """Until then, deleted text is still in the write-ahead log and in the file."""
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _deletion(only_states: bool) -> str:
    table, key = ("states", "decision") if only_states else ("decisions", "id")
    return f"DELETE FROM {table} WHERE {key} = ?"


def _delete_oldest(
    connection: Connection, condition: str, values: dict[str, str], count: int = MAX_DELETED
) -> int:
    oldest = f"SELECT id FROM decisions WHERE {condition} ORDER BY id LIMIT {count}"
    return connection.execute(f"DELETE FROM decisions WHERE id IN ({oldest})", values).rowcount
