"""Finds the header row of a CSV file or a sheet, below any title."""

from collections.abc import Collection, Iterable
from itertools import islice

from systemone.inputs.tables.cells import Row, is_empty, normalize

# The header is looked for among this many rows.
HEAD_ROWS = 100


def find_header(rows: Iterable[Row], wanted: Collection[str]) -> tuple[tuple[int, bool], Row]:
    """How well the header matches, and the header: the first row with the most wanted names."""
    names = set(map(normalize, wanted))

    def match_score(row: Row) -> tuple[int, bool]:
        cells = [normalize(cell).strip('"') for cell in row.cells if not is_empty(cell)]
        return len(names.intersection(cells)), len(cells) > 1  # a title has one cell

    head = [row for row in islice(rows, HEAD_ROWS) if not all(map(is_empty, row.cells))]
    header = max(head, key=match_score, default=Row(0, []))
    return match_score(header), header
