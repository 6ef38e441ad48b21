"""Each head's audited labels, and the alarm that they raise."""

import json
from datetime import datetime
from sqlite3 import Connection

import numpy as np
from msgspec import Struct

from systemone.service.accounts.registry import to_datetime
from systemone.service.feedback.sequential import ALARM_EVIDENCE, SequentialTest


class AuditStatus(Struct, frozen=True):
    """A head's audit since it was first used."""

    name: str = ""
    file: str = ""
    # Accepted answers that were drawn, those of them that are labelled, and the wrong among those.
    drawn: int = 0
    audited: int = 0
    wrong: int = 0
    evidence: float = 1.0
    # When the evidence first reached ALARM_EVIDENCE. Later labels do not take it back.
    alarm: float | None = None


class AuditRow(Struct):
    """A line of `systemone feedback status`."""

    question: str
    file: str
    first_used: datetime
    max_error: float
    drawn: int
    audited: int
    wrong: int
    alarm: datetime | None


def list_audits(connection: Connection) -> list[AuditRow]:
    rows = connection.execute(
        """SELECT name, file, first_used, max_error, drawn, audited, wrong, alarm
        FROM heads WHERE max_error IS NOT NULL ORDER BY rowid"""
    )
    return [
        AuditRow(
            name,
            file,
            to_datetime(first),
            bound,
            drawn,
            audited,
            wrong,
            alarm and to_datetime(alarm),
        )
        for name, file, first, bound, drawn, audited, wrong, alarm in rows
    ]


def audit_statuses(connection: Connection) -> dict[str, AuditStatus]:
    """By the head's digest."""
    rows = connection.execute(
        "SELECT digest, name, file, drawn, audited, wrong, evidence, alarm FROM heads"
    )
    return {digest: AuditStatus(*status) for digest, *status in rows}


def add_outcome(connection: Connection, head: str, wrong: bool, now: float) -> int:
    """Returns its number."""
    [(number,)] = connection.execute("SELECT audited + 1 FROM heads WHERE digest = ?", [head])
    connection.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?)", [head, number, now, wrong])
    _test_new_outcomes(connection, head)
    return int(number)


def correct_outcome(connection: Connection, head: str, number: int, wrong: bool) -> None:
    """Runs the test again from its start, since the mistaken label may have raised the alarm."""
    changed = connection.execute(
        """UPDATE outcomes SET wrong = :wrong
        WHERE head = :head AND number = :number AND wrong != :wrong""",
        {"head": head, "number": number, "wrong": wrong},
    )
    if changed.rowcount:
        connection.execute(
            "UPDATE heads SET audited = 0, wrong = 0, wealth = NULL, alarm = NULL WHERE digest = ?",
            [head],
        )
        _test_new_outcomes(connection, head)


def _test_new_outcomes(connection: Connection, head: str) -> None:
    [(max_error, audited, errors, saved, alarm)] = connection.execute(
        "SELECT max_error, audited, wrong, wealth, alarm FROM heads WHERE digest = ?", [head]
    )
    outcomes = connection.execute(
        "SELECT time, wrong FROM outcomes WHERE head = ? AND number > ? ORDER BY number",
        [head, audited],
    )
    test = SequentialTest(max_error)
    wealth = np.array(json.loads(saved)) if saved else test.start()
    for time, wrong in outcomes:
        audited, errors = audited + 1, errors + wrong
        wealth = test.update(wealth, audited, wrong)
        evidence = float(test.evidence(wealth, audited))
        if alarm is None and evidence >= ALARM_EVIDENCE:
            alarm = time
    connection.execute(
        """UPDATE heads SET audited = ?, wrong = ?, wealth = ?, evidence = ?, alarm = ?
        WHERE digest = ?""",
        [audited, errors, json.dumps(wealth.tolist()), evidence, alarm, head],
    )
