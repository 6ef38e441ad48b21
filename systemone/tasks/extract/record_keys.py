"""The first step for a list of records: the model lists each one's key, which finds its row."""

import re

from msgspec import Struct
from msgspec.structs import replace

from systemone.protocol import fields
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars
from systemone.tasks.extract.generation import Query, Selection
from systemone.tasks.extract.grammars import LAST, MORE
from systemone.tasks.extract.rows import Layout
from systemone.tasks.extract.state import State
from systemone.tasks.extract.steps import Steps
from systemone.tasks.extract.tables import headed_cells

MAX_RECORDS = 64
# Each region is one automaton in the grammar.
MAX_REGIONS = 256

_COLUMN_GAP = re.compile(r"\S(?:\t| {2})\s*\S|\|")
_TRAILING_MARKS = re.compile(r"[\s.:,;=@*(\-\u2013\u2014]+\Z")


class Row(Struct, frozen=True):
    key: Selection
    # None with images.
    span: Span | None = None


def list_rows(
    query: Query, name: str, field: fields.Nullable, state: State, layout: Layout
) -> Steps[tuple[list[Row], bool]]:
    """The rows in the order of the text, and whether a limit cut the list. `field` is the key."""
    keys, truncated = yield from _list_keys(query, name, field, state, layout)
    if state.has_images:
        return [Row(key) for key in keys], truncated
    rows = []
    for index, (span, row) in layout.rows([key.span for key in keys if key.span]).items():
        key = keys[index]
        if isinstance(field, fields.TextField):
            words = state.text[slice(*span)]
            # The point of `Acme Ltd.` stays, and a line of dots goes.
            if (marks := _TRAILING_MARKS.search(words)) and marks[0] != "." and marks.start():
                words = words[: marks.start()]
            key = replace(key, words=words, value=words, span=(span[0], span[0] + len(words)))
        rows.append(Row(key, row))
    return rows, truncated


def _list_keys(
    query: Query, name: str, field: fields.Nullable, state: State, layout: Layout
) -> Steps[tuple[list[Selection], bool]]:
    keys: list[Selection] = []
    selector = state.selector(name, field, _regions(0, field, state, layout), grammars.ONE_CELL)
    for _ in range(2 * MAX_RECORDS):  # a subtotal takes a turn too
        key = yield from selector.select(replace(query, endings=[MORE, LAST]))
        if key is None or not (key.span or state.has_images):
            return keys, False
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
    key: Selection, span: Span, keys: list[Selection], text: str, layout: Layout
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
