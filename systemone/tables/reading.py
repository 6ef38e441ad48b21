"""Finds a table's header, under any title and with any delimiter, and streams its rows."""

import logging
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from systemone.protocol.errors import SetupError
from systemone.tables import parsers
from systemone.tables.cells import Row, closest_matches, format_of, is_empty, normalize, to_text

log = logging.getLogger(__name__)

RowSource: TypeAlias = Callable[[], Iterator[Row]]

DELIMITERS = ",;\t|"
# The header is looked for among this many rows.
HEAD_ROWS = 100


class Table:
    """Opening reads the file through once, so that its faults show before a model loads."""

    def __init__(self, path: Path, wanted: Collection[str], encoding: str = "utf-8") -> None:
        """`wanted` names columns, by which the header is told from a title."""
        self.path = path
        self.format = "csv" if path.suffix.lower() == ".txt" else format_of(path)
        # The columns' types, where the format records them.
        self.types: dict[str, Any] = {}
        self.header_row = 0
        self._delimiter = ""
        try:
            self._scan(*self._open(wanted, encoding))
        except UnicodeError as error:
            raise SetupError(
                f"{path}: is not text in {encoding}; save it as UTF-8, or name its encoding, "
                "such as --encoding cp1252 or --encoding utf-16"
            ) from error
        except SetupError:
            raise
        except Exception as error:  # each library has its own ways to meet a damaged file
            raise SetupError(f"{path}: cannot be read as {self.format}: {error}") from error

    def column(self, name: str, hint: str = "") -> int:
        found = [i for i, column in enumerate(self.columns) if normalize(column) == normalize(name)]
        if len(exact := [i for i in found if self.columns[i] == name]) == 1:
            return exact[0]
        if len(found) == 1:
            return found[0]
        where = f"{self.path}, row {self.header_row}" if self.header_row else self.path
        if found:
            raise SetupError(
                f"{where}: {len(found)} columns are named `{name}`; rename all but one"
            )
        if not self.columns:
            raise SetupError(
                f"{where}: {next((row.error for row in self._data_rows()), 'is empty')}"
            )
        known = f"the nearest: {closest_matches(name, self.columns)}"
        raise SetupError(f"{where}: has no column `{name}`; {known}{hint}")

    def rows(self) -> Iterator[Row]:
        for row in self._data_rows():
            row.cells = [row.cells[i] if i < len(row.cells) else None for i in self._kept_columns]
            yield row

    def _open(self, wanted: Collection[str], encoding: str) -> tuple[RowSource, Collection[str]]:
        if self.format == "parquet":
            self.types = parsers.parquet_types(self.path)
            return partial(parsers.parquet, self.path), self.types
        if self.format == "jsonl":
            keys: dict[str, int] = {}
            return partial(parsers.json_lines, self.path, encoding, keys), keys
        candidates: dict[str, RowSource]
        if self.format == "xlsx":
            sheets = parsers.sheet_names(self.path)
            candidates = {name: partial(parsers.sheet, self.path, name) for name in sheets}
        else:
            read = partial(parsers.delimited, self.path, encoding)
            order = sorted(DELIMITERS, key=lambda d: (d == "\t") != (self.format == "tsv"))
            candidates = {delimiter: partial(read, delimiter) for delimiter in order}
        headers = {key: _find_header(source, wanted) for key, source in candidates.items()}
        by_sheet = self.format == "xlsx"  # of the sheets with these columns, the first
        best = max(headers, key=lambda key: headers[key][0][: 1 if by_sheet else None])
        header = headers[best][1]
        self.header_row = header.number
        if header.number > 1:  # a row of data that holds a column's name can pass for the header
            log.warning(
                "%s: row %s is taken as the header, and the rows above it are left out",
                self.path,
                header.number,
            )
        names = [to_text(cell) for cell in header.cells]
        if by_sheet:
            return candidates[best], [name.strip() for name in names]
        self._delimiter = best
        spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        return partial(read, best, spaced), [name.strip().strip('"') for name in names]

    def _scan(self, source: RowSource, names: Collection[str]) -> None:
        self._source, self._width = source, len(names)
        self.count = self.longest_cell = 0
        filled: set[int] = set()
        for row in self._data_rows():
            self.count += 1
            for index, cell in enumerate(row.cells):
                if index not in filled and not is_empty(cell):
                    filled.add(index)
                if isinstance(cell, str) and len(cell) > self.longest_cell:
                    self.longest_cell = len(cell)
        named = {index: name for index, name in enumerate(names) if name}
        self._kept_columns = sorted(filled | named.keys())
        self.columns = [named.get(index, f"column_{index + 1}") for index in self._kept_columns]

    def _data_rows(self) -> Iterator[Row]:
        for row in self._source():
            if row.number > self.header_row and (row.error or not all(map(is_empty, row.cells))):
                if self._delimiter and len(row.cells) > self._width:
                    self._merge_extra_cells(row)
                yield row

    def _merge_extra_cells(self, row: Row) -> None:
        """Fit a row with too many cells under the header, losing none of its text."""
        cells, width = row.cells, self._width
        while len(cells) > width and is_empty(cells[-1]):
            cells.pop()
        if len(cells) > width > 1:
            row.error = row.error or (
                f"has {len(cells)} cells and the header has {width}; "
                f"put a cell that holds {self._delimiter!r} in quotes"
            )
        cells[width - 1 :] = [self._delimiter.join(cells[width - 1 :])]


def _find_header(source: RowSource, wanted: Collection[str]) -> tuple[tuple[int, bool], Row]:
    """The first row with the most of the wanted names, and how well it fits."""
    names = set(map(normalize, wanted))

    def match_score(row: Row) -> tuple[int, bool]:
        cells = [normalize(cell).strip('"') for cell in row.cells if not is_empty(cell)]
        return len(names.intersection(cells)), len(cells) > 1  # a title has one cell

    head = [row for row in islice(source(), HEAD_ROWS) if not all(map(is_empty, row.cells))]
    header = max(head, key=match_score, default=Row(0, []))
    return match_score(header), header
