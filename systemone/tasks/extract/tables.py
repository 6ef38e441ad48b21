"""Shows the model a row with what a reader takes from its table: headings, and the arithmetic."""

import itertools
import re
from collections.abc import Sequence
from fractions import Fraction

from systemone.protocol.fields import Span
from systemone.tasks.extract.mentions.base import Mention

# How far above a row its column headings are looked for.
MAX_TABLE_LINES = 200
MAX_QUOTED_CHARACTERS = 400
MAX_FACTORS = 8
CENT = Fraction(1, 100)

_CELL_BREAKS = [re.compile(source) for source in (r"\|", r"\t", r"\s{2,}", ";", ",")]


def headed_cells(text: str, row: Span) -> list[tuple[str, str]]:
    """Each cell of a table's row with its column's heading. Empty for any other row."""
    words = text[slice(*row)]
    above = text[: row[0]].rsplit("\n", MAX_TABLE_LINES)[-MAX_TABLE_LINES:-1]
    for cell_break in _CELL_BREAKS if "\n" not in words else ():
        if len(cells := _cells(words, cell_break)) < 2:
            continue
        for line in reversed(above):
            headings = _cells(line, cell_break)
            if len(headings) == len(cells) and _is_heading(line):
                return list(zip(headings, cells, strict=True))
    return []


def quote_row(text: str, row: Span, numbers: Sequence[Mention[Fraction]]) -> str:
    cells = ", ".join(f"{heading}: {cell or '-'}" for heading, cell in headed_cells(text, row))
    quoted = (cells or " ".join(text[slice(*row)].split()))[:MAX_QUOTED_CHARACTERS]
    # Without this, a small model takes a unit price for the line's amount.
    for triple in itertools.combinations(numbers[-MAX_FACTORS:], 3):
        first, second, product = (it.value for it in triple)
        if 1 not in (first, second) and product and abs(first * second - product) < CENT:
            a, b, total = (text[it.start : it.end] for it in triple)
            return f'"{quoted}", where {a} times {b} is a total amount of {total}'
    return f'"{quoted}"'


def _cells(line: str, cell_break: re.Pattern[str]) -> list[str]:
    return [cell.strip() for cell in cell_break.split(line.strip().strip("|"))]


def _is_heading(line: str) -> bool:
    return not re.search(r"\d", line) and any(map(str.isalpha, line))
