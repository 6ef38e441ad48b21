"""Finds the row of text around each record's key, from the layout of the state."""

import itertools
import re
from collections.abc import Callable, Sequence

from systemone.protocol.fields import Span

# A record that has a line for each field takes at most this many more than it has fields.
SPARE_LINES = 2
# How far above a row its column headings are looked for.
MAX_TABLE_LINES = 200
MAX_QUOTED_CHARACTERS = 400

# What separates two records on one line, the strongest first.
_SEPARATORS = [
    re.compile(source)
    for source in (
        r"</(?:tr|li|p)>|\}\s*,|\]\s*,",
        r";|[.!?]\s|[。\uff1b]",
        r",\s|\band\s|&|[、\uff0c]",
    )
]
_CELL_BREAKS = [re.compile(source) for source in (r"\|", r"\t", r"\s{2,}", ";", ",")]


def row_spans(
    text: str, keys: Sequence[Span], fields: int, count_values: Callable[[Span], int], wanted: int
) -> list[Span]:
    """A span for each key, in order and without overlap. A row is usually the key's line.

    It takes in the lines below while they add values, up to the `wanted` number of them.
    """
    rows = [[text.rfind("\n", 0, start) + 1, _line_end(text, end)] for start, end in keys]
    for index, (key, following) in enumerate(itertools.pairwise(keys)):
        if rows[index][1] > following[0]:
            rows[index][1] = rows[index + 1][0] = _split(text, key[1], following[0])
    limits = [*(start for start, _ in rows[1:]), len(text)]
    # If some rows hold their values on one line, a line below is a total or a note.
    if not any(count_values((start, end)) for start, end in rows) or not wanted:
        height = fields + SPARE_LINES
        for index, (row, limit) in enumerate(zip(rows, limits, strict=False)):
            lines = _following_lines(text, row[1], limit)[:height]
            if index == 0 and len(rows) > 1:
                height = len(lines)
            for end in lines if wanted or len(rows) > 1 else ():
                row[1] = end
                if len(rows) == 1 and count_values((row[0], end)) >= wanted:
                    break
    return [_trimmed(text, start, end) for start, end in rows]


def quote_row(text: str, row: Span) -> str:
    """A table's row with each cell after its column's heading. Any other row, as it is."""
    words = text[slice(*row)]
    above = text[: row[0]].rsplit("\n", MAX_TABLE_LINES)[-MAX_TABLE_LINES:-1]
    for cell_break in _CELL_BREAKS if "\n" not in words else ():
        if len(cells := _cells(words, cell_break)) < 2:
            continue
        for line in reversed(above):
            headings = _cells(line, cell_break)
            if len(headings) == len(cells) and _is_heading(line):
                pairs = zip(headings, cells, strict=True)
                words = ", ".join(f"{heading}: {cell or '-'}" for heading, cell in pairs)
                return words[:MAX_QUOTED_CHARACTERS]
    return " ".join(words.split())[:MAX_QUOTED_CHARACTERS]


def _cells(line: str, cell_break: re.Pattern[str]) -> list[str]:
    return [cell.strip() for cell in cell_break.split(line.strip().strip("|"))]


def _is_heading(line: str) -> bool:
    return not re.search(r"\d", line) and any(map(str.isalpha, line))


def _split(text: str, start: int, end: int) -> int:
    for separator in _SEPARATORS:
        if found := list(separator.finditer(text, start, end)):
            return found[-1].end()
    return end


def _following_lines(text: str, start: int, limit: int) -> list[int]:
    """The end of each line after `start`, up to a blank one or the limit."""
    ends = []
    while (end := _line_end(text, start + 1)) <= limit and text[start:end].strip():
        ends.append(start := end)
    return ends


def _line_end(text: str, offset: int) -> int:
    end = text.find("\n", offset)
    return len(text) if end < 0 else end


def _trimmed(text: str, start: int, end: int) -> Span:
    words = text[start:end]
    return end - len(words.lstrip()), start + len(words.rstrip())
