"""A list of records, such as the lines of an invoice.

The model first lists each record's key, which is its first text field. Code finds the row of text
around each key. Every other value is then selected within its row, for all rows at once.
"""

import math
import re

from msgspec import Struct
from msgspec.structs import replace

from systemone.prompts.builder import option_texts
from systemone.protocol import fields
from systemone.protocol.fields import Span
from systemone.protocol.schema import Choice, Noul
from systemone.tasks.decide.answers import answer
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.choices import choice_value
from systemone.tasks.extract.grammars import LAST, MORE, without
from systemone.tasks.extract.layout import Layout, headed_cells, quote_row
from systemone.tasks.extract.selectors import SelectedValue
from systemone.tasks.extract.steps import Query, Steps, gather, score
from systemone.tasks.extract.values import FieldResult, State, null_probability, nullable_value

MAX_RECORDS = 64
# Each region is one automaton in the grammar.
MAX_REGIONS = 256
_COLUMN_GAP = re.compile(r"\S(?:\t| {2})\s*\S|\|")
_TRAILING_MARKS = re.compile(r"[\s.:,;=@*(\-\u2013\u2014]+\Z")


class RecordRow(Struct, frozen=True):
    key: SelectedValue
    # None with images.
    span: Span | None = None


def extract_records(name: str, field: fields.ListField, state: State) -> Steps[FieldResult]:
    columns = fields.record_fields(field)
    copied = {n: it for n, it in columns.items() if isinstance(it, fields.Nullable)}
    parsed = {n: it for n, it in copied.items() if not isinstance(it, fields.TextField)}
    key = next((n for n in copied if n not in parsed), next(iter(copied)))
    parsed.pop(key, None)
    found = [it for n, column in parsed.items() for it in state.mentions(n, column)]
    layout = Layout(state.text, [(it.start, it.end) for it in found], len(columns), len(parsed))

    query = Query(wording.rows_question(name, field, key), f'{{"{name}": ["')
    rows, truncated = yield from _list_rows(query, key, copied[key], state, layout)
    readers = [_RowReader(row, key, columns, state) for row in rows]
    keys = yield from gather(reader.confirm_key() for reader in readers)
    p_null = yield from null_probability(query, keys[0] if keys else None)
    if p_null > fields.NULL_THRESHOLD:
        rows, keys, truncated = [], [], False
    records = yield from gather(map(_RowReader.read, readers, keys))
    confidences = [math.prod(map(_certainty, record.values())) for record in records]
    value = fields.ListValue(
        value=[{name: it.value for name, it in record.items()} for record in records],
        confidence=max(p_null, 1 - p_null) * math.prod(confidences),
        spans=None if state.has_images else [row.span for row in rows if row.span],
        confidences=confidences,
        records=records,
    )
    return FieldResult(value, truncated)


class _RowReader:
    def __init__(
        self, row: RecordRow, key: str, columns: dict[str, fields.RecordField], state: State
    ) -> None:
        self._row, self._key, self._columns, self._state = row, key, columns, state
        self._copied = {n: it for n, it in columns.items() if isinstance(it, fields.Nullable)}
        # The fields whose first pick was not in the row, or was taken by another.
        self._doubted: set[str] = set()
        self._quoted, self._reply = f'"{row.key.words}"', "{"
        if row.span:
            numbers = state.mentions(key, fields.NumberField(), [row.span])
            self._quoted = quote_row(state.text, row.span, numbers)

    def read(self, key: SelectedValue) -> Steps[dict[str, fields.RecordValue]]:
        # With the key in its reply, a model keeps to this row and not to the document's total.
        self._reply = f'{{"{self._key}": "{grammars.escape(key.words)}", '
        selected = yield from self._select_all(key)
        answers = yield from gather(self._answer(it, selected.get(it)) for it in self._columns)
        return dict(zip(self._columns, answers, strict=True))

    def confirm_key(self) -> Steps[SelectedValue]:
        """Any cell finds a row. Where several have words, the headings show which is the key."""
        row = self._row
        if row.span and isinstance(self._copied[self._key], fields.TextField):
            cells = [cell for _, cell in headed_cells(self._state.text, row.span)]
            if sum(cell[:1].isalpha() or not cell[-1:].isdigit() for cell in cells if cell) > 1:
                return (yield from self._select(self._key, [row.span])) or row.key
        return row.key

    def _select_all(self, key: SelectedValue) -> Steps[dict[str, SelectedValue]]:
        """Where fields select the same words, the surest keeps them. The others try again."""
        selected = {self._key: key}
        regions = without([self._row.span], key.span) if self._row.span and key.span else None
        waiting = [name for name in self._copied if name != self._key]
        for _ in range(len(self._copied)):
            picks = yield from gather(self._select(name, regions) for name in waiting)
            made = [(name, pick) for name, pick in zip(waiting, picks, strict=True) if pick]
            waiting = []
            for name, pick in sorted(made, key=lambda it: -it[1].probability):
                if regions is None:
                    selected[name] = pick
                elif (span := pick.span) and any(a <= span[0] and span[1] <= b for a, b in regions):
                    selected[name], regions = pick, without(regions, span)
                else:
                    waiting.append(name)
            self._doubted.update(waiting)
        return selected

    def _select(self, name: str, regions: list[Span] | None) -> Steps[SelectedValue | None]:
        field, state = self._copied[name], self._state
        is_parsed = not isinstance(field, fields.TextField)
        if regions is not None and is_parsed and not state.mentions(name, field, regions):
            return None
        may_write = self._may_write(name)
        selector = state.selector(name, field, regions, grammars.ONE_CELL, may_write=may_write)
        return (yield from selector.select(self._query(name)))

    def _may_write(self, name: str) -> bool:
        """A model that may write any number shows, by copying one, that the row has the value."""
        return isinstance(self._columns[name], fields.NumberField) and name not in self._doubted

    def _answer(self, name: str, pick: SelectedValue | None) -> Steps[fields.RecordValue]:
        field, query = self._columns[name], self._query(name)
        if isinstance(field, Choice | Noul):
            probabilities = yield from score(query.question, list(option_texts(field)))
            return choice_value(answer(field, probabilities))
        if name == self._key:
            p_null = 0.0
        elif pick and pick.grounded and self._may_write(name):
            # The rest of the probability went to other numbers, in the row and not in it.
            p_null = (1 - pick.probability) / 2
        else:
            p_null = yield from null_probability(query, pick)
        return nullable_value(field, pick, p_null, self._state)

    def _query(self, name: str) -> Query:
        question = wording.field_question(name, self._columns[name])
        return Query(wording.row_question(self._quoted, question), f'{self._reply}"{name}": "')


def _certainty(value: fields.RecordValue) -> float:
    """The probability of the value that is returned."""
    if isinstance(value, fields.NoulValue):
        return max(value.noul, 1 - value.noul)
    if isinstance(value, fields.ChoiceValue):
        return value.probabilities[value.choice]
    return value.p_null if value.value is None else value.confidence * (1 - value.p_null)


def _list_rows(
    query: Query, name: str, field: fields.Nullable, state: State, layout: Layout
) -> Steps[tuple[list[RecordRow], bool]]:
    """The rows in the order of the text, and whether a limit cut the list. `field` is the key."""
    keys, truncated = yield from _list_keys(query, name, field, state, layout)
    if state.has_images:
        return [RecordRow(key) for key in keys], truncated
    rows = []
    for index, (span, row) in layout.rows([key.span for key in keys if key.span]).items():
        key = keys[index]
        if isinstance(field, fields.TextField):
            words = state.text[slice(*span)]
            # The point of `Acme Ltd.` stays, and a line of dots goes.
            if (marks := _TRAILING_MARKS.search(words)) and marks[0] != "." and marks.start():
                words = words[: marks.start()]
            key = replace(key, words=words, value=words, span=(span[0], span[0] + len(words)))
        rows.append(RecordRow(key, row))
    return rows, truncated


def _list_keys(
    query: Query, name: str, field: fields.Nullable, state: State, layout: Layout
) -> Steps[tuple[list[SelectedValue], bool]]:
    keys: list[SelectedValue] = []
    selector = state.selector(name, field, _regions(0, field, state, layout), grammars.ONE_CELL)
    for _ in range(2 * MAX_RECORDS):  # a subtotal takes a turn too
        key = yield from selector.select(replace(query, endings=[MORE, LAST]))
        if key is None or not (key.span or state.has_images):
            return keys, False
        if not keys and key.span and layout.is_heading(key.span):
            regions = _regions(layout.line(key.span)[1], field, state, layout)
            selector = state.selector(name, field, regions, grammars.ONE_CELL)
            continue
        if len(keys) == MAX_RECORDS:
            return keys, True
        if key.span is None or state.has_images:
            keys.append(key)
        elif (start := _add(key, key.span, keys, state.text, layout)) is None:
            return keys, False
        else:
            regions = _regions(start, field, state, layout)
            selector = state.selector(name, field, regions, grammars.ONE_CELL)
        if key.ending != MORE:
            return keys, key.ending != LAST
        query = replace(query, reply=query.reply + grammars.escape(key.words) + MORE)
    return keys, True


def _add(
    key: SelectedValue, span: Span, keys: list[SelectedValue], text: str, layout: Layout
) -> int | None:
    """Adds a key unless it labels a total. Returns where the next may begin, if there is one."""
    spans = [it.span for it in keys if it.span]
    # If the list begins with such a label, taxes or payments are what was asked for.
    if spans and layout.is_summary(span) and not layout.is_summary(spans[0]):
        return layout.resumes_after(span, spans[-1])
    keys.append(key)
    line = layout.line(span)
    is_table = _COLUMN_GAP.search(text, *line) or headed_cells(text, line)
    return line[1] if is_table else span[1]


def _regions(start: int, field: fields.Nullable, state: State, layout: Layout) -> list[Span]:
    """The state from `start` on. A key that is text cannot run over a price."""
    prices = layout.prices if isinstance(field, fields.TextField) else []
    ends = [start, *(end for span in prices if span[0] >= start for end in span), len(state.text)]
    regions = [(a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b]
    return regions if len(regions) <= MAX_REGIONS else [(start, len(state.text))]
