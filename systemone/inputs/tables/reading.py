"""Opens a table in any supported format, and streams its rows under its header."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from systemone.inputs.tables import parsers
from systemone.inputs.tables.cells import (
    Row,
    closest_matches,
    format_of,
    is_empty,
    normalize,
    to_text,
)
from systemone.inputs.tables.header import find_header
from systemone.inputs.tables.pandas_index import PandasIndex
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)

RowSource: TypeAlias = Callable[[], Iterator[Row]]

DELIMITERS = ",;\t|"


class Table:
    """Reads the whole file once when it is created, so that errors show before a model loads.

    Rows are not kept in memory. `rows` reads the file again, and raises if it has changed.
    """

    def __init__(self, path: Path, wanted: Collection[str], encoding: str = "utf-8") -> None:
        """`wanted` has the column names that distinguish the header from a title."""
        self.path = path
        self.format = "csv" if path.suffix.lower() == ".txt" else format_of(path)
        # The columns' types, where the format records them.
        self.types: dict[str, Any] = {}
        self.header_row = 0
        # What a Parquet output should carry over.
        self.metadata: dict[str, str] = {}
        self._index: PandasIndex | None = None
        self._delimiter, self._encoding = "", encoding
        self._version = _file_version(path)
        with self._read_errors():
            self.sha256 = self._hash()
            self._scan(*self._open(wanted, encoding))
        self._check_unchanged()

    def has(self, name: str) -> bool:
        return normalize(name) in map(normalize, self.columns)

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
        with self._read_errors():
            for row in self._data_rows():
                self._check_unchanged()
                cells = row.cells
                row.cells = [cells[i] if i < len(cells) else None for i in self._kept_columns]
                if self._index and self._index.column:
                    row.cells.append(self._index.value(row.number))
                yield row
            # A tool can rewrite a file and restore its size and time.
            self._check_unchanged(same_content=self._hash() == self.sha256)

    @contextmanager
    def _read_errors(self) -> Iterator[None]:
        try:
            yield
        except SetupError:
            raise
        except Exception as error:  # each library raises its own errors for a damaged file
            self._check_unchanged()
            problem = f"cannot be read as {self.format}: {error}"
            if isinstance(error, UnicodeError):
                problem = (
                    f"is not text in {self._encoding}; save it as UTF-8, or name its encoding, "
                    "such as --encoding cp1252 or --encoding utf-16"
                )
            raise SetupError(f"{self.path}: {problem}") from error

    def _check_unchanged(self, *, same_content: bool = True) -> None:
        if not same_content or _file_version(self.path) != self._version:
            raise SetupError(
                f"{self.path}: changed while it was being read; "
                "restore it and run the same command again"
            )

    def _hash(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _open(self, wanted: Collection[str], encoding: str) -> tuple[RowSource, Collection[str]]:
        if self.format == "parquet":
            self._schema = parsers.parquet_schema(self.path)
            self.types = {field.name: field.type for field in self._schema}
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
        headers = {key: find_header(source(), wanted) for key, source in candidates.items()}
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
        self.count = self.longest_cell = last_row = 0
        filled: set[int] = set()
        for row in self._data_rows():
            self.count, last_row = self.count + 1, row.number
            for index, cell in enumerate(row.cells):
                if index not in filled and not is_empty(cell):
                    filled.add(index)
                if isinstance(cell, str) and len(cell) > self.longest_cell:
                    self.longest_cell = len(cell)
        named = {index: name for index, name in enumerate(names) if name}
        self._kept_columns = sorted(filled | named.keys())
        self.columns = [named.get(index, f"column_{index + 1}") for index in self._kept_columns]
        if self.format == "parquet":
            self._index = PandasIndex(self._schema, has_gaps=last_row != self.count)
            self.metadata = self._index.metadata()
            if self._index.column:
                self.columns.append(self._index.column)
                self.types[self._index.column] = int

    def _data_rows(self) -> Iterator[Row]:
        for row in self._source():
            if row.number > self.header_row and (row.error or not all(map(is_empty, row.cells))):
                if self._delimiter and len(row.cells) > self._width:
                    self._merge_extra_cells(row)
                yield row

    def _merge_extra_cells(self, row: Row) -> None:
        """Fit a row with too many cells under the header, losing none of its text."""
        cells, width = row.cells, self._width
        if width == 1 and not row.error:  # with one column, a delimiter can only be text
            row.cells = [row.source]
            return
        while len(cells) > width and is_empty(cells[-1]):
            cells.pop()
        if len(cells) > width > 1:
            row.error = row.error or (
                f"has {len(cells)} cells and the header has {width}; "
                f"put a cell that holds {self._delimiter!r} in quotes"
            )
        cells[width - 1 :] = [self._delimiter.join(cells[width - 1 :])]


def _file_version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
