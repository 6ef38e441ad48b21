"""Writes the labelled decisions as a table that `train`, `calibrate` and `eval` read."""

import functools
import hashlib
import logging
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from msgspec import Struct

from systemone.inputs.tables.cells import SHEET_CELL, deduplicate_names, format_of
from systemone.inputs.tables.writing import open_writer
from systemone.prompts.builder import render
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Question
from systemone.service.feedback.columns import LabelColumns
from systemone.service.feedback.ids import first_id_at, time_of
from systemone.service.feedback.labels import stored_state
from systemone.service.feedback.questions import RecordedQuestion, decode_questions

log = logging.getLogger(__name__)

LABELS = """SELECT decision, question_set, question, option, by_reviewer, time,
        CASE WHEN outcome IS NOT NULL THEN 'audit'
            WHEN reason = 'abstained' THEN 'abstained' ELSE 'feedback' END
    FROM labels JOIN decisions ON id = decision LEFT JOIN reviews USING (decision, question)
    WHERE decision >= :first AND by_reviewer >= :reviewed
        AND (:account IS NULL OR decisions.account = :account)
    ORDER BY decision DESC"""


class Selection(Struct, frozen=True, kw_only=True):
    account: int | None = None
    since: float = 0
    only_reviewers: bool = False
    # Empty: every source.
    sources: tuple[str, ...] = ()
    questions: Mapping[str, Question] | None = None
    keep_stateless: bool = False


class _Label(Struct):
    # None: no option fits.
    cell: str | None
    source: str
    # Of two labels for the same text, the higher is kept.
    rank: tuple[bool, float]


class _Row(Struct):
    id: str
    # A hash of the state as `train` compares it. None: it is not stored.
    text: bytes | None
    labels: dict[str, _Label]


def export_labels(connection: Connection, path: Path, selection: Selection) -> int:
    """Returns the number of rows, and logs what they lack."""
    format_of(path)
    with connection:
        connection.execute("BEGIN")
        columns = LabelColumns(selection.questions)
        rows = _with_states(_read_rows(connection, columns, selection), selection.keep_stateless)
        columns.log_surprises()
        _drop_conflicts(rows)
        if rows:
            _write(connection, path, rows[::-1], columns.names)
    if unfit := sum(it.cell is None for row in rows for it in row.labels.values()):
        log.warning("%d labels say that no option fits; see the column `no_option_fits`", unfit)
    return len(rows)


def _read_rows(connection: Connection, columns: LabelColumns, selection: Selection) -> list[_Row]:
    """The newest first, so that a question's latest wording gets its name."""

    @functools.lru_cache(256)
    def questions_of(id: int) -> list[tuple[RecordedQuestion, str | None]]:
        [(json,)] = connection.execute("SELECT questions FROM question_sets WHERE id = ?", [id])
        return [(question, columns.add(question)) for question in decode_questions(json)]

    values = {
        "first": first_id_at(selection.since),
        "reviewed": selection.only_reviewers,
        "account": selection.account,
    }
    rows = []
    for id, found in groupby(connection.execute(LABELS, values), lambda it: it[0]):
        labels = {}
        for _, question_set, place, option, by_reviewer, time, source in found:
            if selection.sources and source not in selection.sources:
                continue
            question, column = questions_of(question_set)[place]
            if column is None:
                columns.leave_out(question)
            else:
                cell = columns.cell(column, question, option)
                labels[column] = _Label(cell, source, (by_reviewer, time))
        if labels:
            rows.append(_Row(id, _text_key(stored_state(connection, id, as_written=True)), labels))
    return rows


def _with_states(rows: list[_Row], keep_stateless: bool) -> list[_Row]:
    complete = [row for row in rows if row.text]
    if lacking := len(rows) - len(complete):
        keep = keep_stateless or not complete
        fate = "Their `state` is empty; join it by `decision_id`" if keep else "They are left out"
        log.warning(
            "%d labelled decisions have no stored state: `feedback.store_states` was off, or the "
            "state was deleted, too large or had images. %s",
            *(lacking, fate if keep else f"{fate}, unless you pass --keep-stateless"),
        )
        return rows if keep else complete
    return rows


def _drop_conflicts(rows: list[_Row]) -> None:
    """`train` refuses a text with two labels, so a reviewer's, and then the latest, is kept."""
    best: dict[tuple[bytes | None, str], _Label] = {}
    for row in rows:
        for column, label in row.labels.items():
            if label.rank > best.setdefault((row.text, column), label).rank:
                best[row.text, column] = label
    dropped = 0
    for row in rows:
        if row.text:
            kept = {c: it for c, it in row.labels.items() if it.cell == best[row.text, c].cell}
            dropped, row.labels = dropped + len(row.labels) - len(kept), kept
    if dropped:
        rows[:] = [row for row in rows if row.labels]
        log.warning("%d labels are left out, since a reviewer's or a later one differs", dropped)


def _write(connection: Connection, path: Path, rows: list[_Row], columns: list[str]) -> None:
    notes = ["decision_id", "time", "source", "no_option_fits"]
    kind = format_of(path)
    with open_writer(
        path, dict.fromkeys(deduplicate_names(["state", *columns, *notes]), str)
    ) as add:
        for row in rows:
            state, labels = stored_state(connection, row.id, as_written=True), row.labels
            if state is not None and kind != "jsonl":
                state = render(state)
                if kind == "xlsx" and len(state) > SHEET_CELL:
                    raise SetupError(
                        f"{path}: a cell holds {SHEET_CELL:,} characters, and the state of "
                        f"{row.id} has {len(state):,}; choose another format"
                    )
            cells = [labels[column].cell if column in labels else None for column in columns]
            time = time_of(row.id).isoformat(timespec="seconds")
            sources = ", ".join(sorted({it.source for it in labels.values()}))
            unfit = ", ".join(column for column, it in labels.items() if it.cell is None)
            add([state, *cells, row.id, time, sources, unfit or None])


def _text_key(state: Any) -> bytes | None:
    text = " ".join(render(state).split()).casefold()
    return hashlib.sha256(text.encode()).digest() if text else None
