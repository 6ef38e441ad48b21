"""Writes the labelled decisions as a table that `train`, `calibrate` and `eval` read."""

import functools
import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, select

from systemone.config.versioned import fingerprint
from systemone.inputs.tables.cells import SHEET_CELL, deduplicate_names, format_of
from systemone.inputs.tables.writing import open_writer
from systemone.prompts.builder import render
from systemone.protocol.errors import SetupError, shorten
from systemone.protocol.schema import NONE_OPTION, Question
from systemone.service.feedback.audits import recorded_heads
from systemone.service.feedback.labels import REVIEWED, stored_states
from systemone.service.feedback.records import (
    RecordedQuestion,
    decode_questions,
    first_id_at,
    time_of,
)
from systemone.service.storage.bulk import find_rows
from systemone.service.storage.database import reading
from systemone.service.storage.tables import decisions, labels, question_sets, reviews

log = logging.getLogger(__name__)

STATES_AT_ONCE = 200
LABELS = (
    select(labels, decisions.c.question_set, reviews.c.outcome, reviews.c.reason)
    .select_from(labels.join(decisions).outerjoin(reviews, REVIEWED))
    .order_by(labels.c.decision.desc(), labels.c.question)
)


class ExportFilter(Struct, frozen=True, kw_only=True):
    account: int | None = None
    since: float = 0
    # Whether labels that are not a reviewer's are taken too.
    unreviewed: bool = False
    # Empty: every source.
    sources: tuple[str, ...] = ()
    questions: Mapping[str, Question] | None = None
    keep_stateless: bool = False


class _Label(Struct):
    question: RecordedQuestion
    option: int | None
    source: str
    # Of two labels for the same text, the higher is kept.
    rank: tuple[bool, float]
    # None: no option fits.
    cell: str | None = None


class _Row(Struct):
    id: str
    # By column.
    labels: dict[str, _Label]
    # A hash of the state as `train` compares it. None: it is not stored.
    text: bytes | None = None


def export_labels(
    connection: Connection, path: Path, selection: ExportFilter, *, replace: bool = False
) -> dict[Path, int]:
    """Returns the rows of each file that it wrote, and logs what they lack."""
    format_of(path)
    with reading(connection):
        given = _read_labels(connection, selection)
        columns = _Columns(selection.questions)
        if selection.questions is None:
            columns.name_all(connection, [it for found in given.values() for it in found])
        rows = [_Row(id, placed) for id, found in given.items() if (placed := columns.place(found))]
        for row, state in _with_states(connection, rows):
            row.text = _text_key(state)
        columns.log_surprises()
        _drop_conflicts(rows)
        files = _split(rows[::-1], path, selection.keep_stateless)
        for file in files:
            # It may hold the only copy of labels that have been deleted since.
            if file.exists() and not replace:
                raise SetupError(f"{file}: exists; choose another, or pass --force to replace it")
        for file, own in files.items():
            _write(connection, file, own, columns.names)
    if unfit := sum(it.cell is None for row in rows for it in row.labels.values()):
        log.warning("%d labels say that no option fits; see the column `no_option_fits`", unfit)
    return {file: len(own) for file, own in files.items()}


def has_labels(connection: Connection) -> bool:
    return connection.scalar(select(labels.c.decision).limit(1)) is not None


def _read_labels(connection: Connection, selection: ExportFilter) -> dict[str, list[_Label]]:
    """By the decision's id, the newest first."""

    @functools.cache
    def questions_of(id: int) -> list[RecordedQuestion]:
        [(json,)] = find_rows(connection, question_sets, "questions", "id", [(id,)])
        return decode_questions(json)

    query = LABELS.where(labels.c.decision >= first_id_at(selection.since))
    if selection.account is not None:
        query = query.where(decisions.c.account == selection.account)
    given: dict[str, list[_Label]] = {}
    unreviewed = 0
    for it in connection.execute(query):
        source = "audit" if it.outcome else "abstained" if it.reason == "abstained" else "feedback"
        if selection.sources and source not in selection.sources:
            continue
        if it.by_reviewer or selection.unreviewed:
            question, rank = questions_of(it.question_set)[it.question], (it.by_reviewer, it.time)
            given.setdefault(it.decision, []).append(_Label(question, it.option, source, rank))
        else:
            unreviewed += 1
    if unreviewed:
        log.warning(
            "%d labels are left out, since no reviewer gave them. If you trust their senders, "
            "pass --account NAME for one account's, or --unreviewed for all",
            unreviewed,
        )
    return given


class _Columns:
    """A choice keeps its column when its options change. Other changes make another question."""

    def __init__(self, wanted: Mapping[str, Question] | None) -> None:
        """With `wanted`, there is a column for each of those questions, and for no other."""
        self._wanted = {id: RecordedQuestion.of(id, it) for id, it in (wanted or {}).items()}
        self._by_question: dict[tuple[str, str], str] = {}
        # The labels of each column and option that the wanted question lacks.
        self._retired: Counter[tuple[str, str]] = Counter()
        # The labels of each wanted name that were given for other words.
        self._reworded: Counter[str] = Counter()

    @property
    def names(self) -> list[str]:
        return list(self._wanted or self._by_question.values())

    def name_all(self, connection: Connection, newest_first: list[_Label]) -> None:
        """Of questions with one name, the last that was fitted keeps it, or else the newest."""
        fitted = {it.question: place for place, it in enumerate(recorded_heads(connection), 1)}
        counts = Counter((it.question.name, it.question.digest) for it in newest_first)
        taken, numbers = {"state", *(name for name, _ in counts)}, {"state": 1}
        self._by_question = dict.fromkeys(counts, "")
        for name, digest in sorted(counts, key=lambda it: -fitted.get(fingerprint(*it), 0)):
            column = name
            while name in numbers and column in taken:
                numbers[name] += 1
                column = f"{name}_{numbers[name]}"
            numbers.setdefault(name, 1)
            taken.add(column)
            self._by_question[name, digest] = column
            if column != name:
                log.warning(
                    "%d labels are in the column `%s`, since `%s` is the name of %s. `train` reads "
                    "them only if its questions have the id `%s`; to pick a question by its words, "
                    "export with --questions",
                    *(counts[name, digest], shorten(column), shorten(name)),
                    "the states" if name == "state" else "a question with other words",
                    shorten(column),
                )

    def place(self, given: list[_Label]) -> dict[str, _Label]:
        """Fills in the cells of one decision's labels, and gives them by column."""
        placed = {}
        for label in given:
            question = label.question
            if (column := self._column(question)) is None:
                self._reworded.update({question.id, question.name} & self._wanted.keys())
            else:
                label.cell, placed[column] = self._cell(column, question, label.option), label
        return placed

    def log_surprises(self) -> None:
        for (column, option), count in self._retired.items():
            log.warning(
                "%d labels of `%s` are `%s`, which is no longer an option. They are written as "
                "they were given: replace them with its new name, or empty those cells",
                *(count, shorten(column), shorten(option)),
            )
        for name, count in self._reworded.items():
            log.warning(
                "%d labels of `%s` are left out, since it then had other instructions, sides or "
                "levels. An export without --questions has them",
                *(count, shorten(name)),
            )

    def _column(self, question: RecordedQuestion) -> str | None:
        if not self._wanted:
            return self._by_question[question.name, question.digest]
        same = [it for it in self._wanted.values() if it.digest == question.digest]
        by_name = (it.id for it in same if it.id in (question.id, question.name))
        by_options = (it.id for it in same if set(it.options) == set(question.options))
        return next(by_name, None) or next(by_options, None)

    def _cell(self, column: str, question: RecordedQuestion, option: int | None) -> str | None:
        """None if the label says that no option fits. Any other is written as it was given."""
        if option is None:
            return None
        text, options = question.options[option], self._wanted.get(column, question).options
        if text not in options:
            if text == NONE_OPTION:
                return None
            self._retired[column, text] += 1
        return str(option) if question.type == "score" and options.count(text) > 1 else text


def _with_states(connection: Connection, rows: list[_Row]) -> Iterator[tuple[_Row, Any]]:
    for start in range(0, len(rows), STATES_AT_ONCE):
        some = rows[start : start + STATES_AT_ONCE]
        states = stored_states(connection, [row.id for row in some], as_written=True)
        yield from ((row, states.get(row.id)) for row in some)


def _split(rows: list[_Row], path: Path, keep_stateless: bool) -> dict[Path, list[_Row]]:
    """`train` cannot use a row with no state, so among others those get a file of their own."""
    lacking = [row for row in rows if not row.text]
    apart = not keep_stateless and 0 < len(lacking) < len(rows)
    beside = path.with_stem(f"{path.stem}-stateless") if apart else path
    if lacking:
        log.warning(
            "%d labelled decisions have no stored state: `feedback.store_states` was off, or the "
            "state was deleted, too large or had images. Their `state` in %s is empty; fill it in "
            "by `decision_id` before you train on them",
            *(len(lacking), beside),
        )
    if apart:
        return {path: [row for row in rows if row.text], beside: lacking}
    return {path: rows} if rows else {}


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
    names = deduplicate_names(["state", *columns, *notes])
    # As private as the database whose states it holds.
    with open_writer(path, dict.fromkeys(names, str), mode=0o600) as add:
        for row, state in _with_states(connection, rows):
            given = row.labels
            if state is not None and kind != "jsonl":
                state = render(state)
                if kind == "xlsx" and len(state) > SHEET_CELL:
                    raise SetupError(
                        f"{path}: a cell holds {SHEET_CELL:,} characters, and the state of "
                        f"{row.id} has {len(state):,}; choose another format"
                    )
            cells = [given[column].cell if column in given else None for column in columns]
            time = time_of(row.id).isoformat(timespec="seconds")
            sources = ", ".join(sorted({it.source for it in given.values()}))
            unfit = ", ".join(column for column, it in given.items() if it.cell is None)
            add([state, *cells, row.id, time, sources, unfit or None])


def _text_key(state: Any) -> bytes | None:
    text = " ".join(render(state).split()).casefold()
    return hashlib.sha256(text.encode()).digest() if text else None
