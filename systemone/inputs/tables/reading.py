"""Opens a table in any supported format, finds its header, and streams the rows under it."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from systemone.inputs.tables.cells import Row, closest_matches, format_of, is_empty, normalize
from systemone.inputs.tables.text import DelimitedReader, read_json_lines
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
# The header is looked for among this many rows.
HEAD_ROWS = 100


class Table:
    """Reads the whole file once when it is created, so that errors show before a model loads.

    Rows are not kept in memory. `rows` reads the file again, and raises if it has changed.
    """

    def __init__(self, path: Path, wanted: Collection[str], encoding: str = "utf-8") -> None:
        """`wanted` has the column names that distinguish the header from a title."""
        self.path = path
        is_text = path.suffix.lower() == ".txt"
        self.format = "parquet" if path.is_dir() else "csv" if is_text else format_of(path)
        self.header_row = 0
        # What a Parquet file passes on to a Parquet output.
        self.types: list[Any] = []
        self.metadata: dict[str, str] = {}
        self._source: Callable[[], Iterator[Row]]
        self._delimited: DelimitedReader | None = None
        self._encoding, self._hidden_sheets = encoding, ""
        self._parts = _parts(path)
        self._versions = list(map(_file_version, self._parts))
        with self._read_errors():
            self.sha256 = self._hash()
            opens = {"parquet": self._open_parquet, "jsonl": self._open_json_lines}
            opens["xlsx"] = partial(self._open_workbook, wanted)
            opens.get(self.format, partial(self._open_delimited, wanted))()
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
        hidden = self._hidden_sheets and f". Hidden sheets are not read: {self._hidden_sheets}"
        if not self.columns:
            problem = next((row.error for row in self._data_rows()), "is empty")
            raise SetupError(f"{where}: {problem}{hidden}")
        known = f"the nearest: {closest_matches(name, self.columns)}"
        raise SetupError(f"{where}: has no column `{name}`; {known}{hint}{hidden}")

    def rows(self) -> Iterator[Row]:
        with self._read_errors():
            for row in self._data_rows():
                if len(self._parts) == 1:
                    self._check_unchanged()
                if self._delimited and len(row.cells) > self._width:
                    self._merge_extra_cells(row, self._delimited.delimiter)
                cells = row.cells
                row.cells = [cells[i] if i < len(cells) else None for i in self._kept_columns]
                yield row
            # A tool can rewrite a file and restore its size and time.
            self._check_unchanged(same_content=self._hash() == self.sha256)

    def _open_delimited(self, wanted: Collection[str]) -> None:
        order = sorted(DELIMITERS, key=lambda it: (it == "\t") != (self.format == "tsv"))
        readers = [DelimitedReader(self.path, self._encoding, it) for it in order]
        headers = {reader: _find_header(reader.rows(), wanted) for reader in readers}
        self._delimited = reader = max(headers, key=lambda it: headers[it].rank)
        header = headers[reader].row
        self._scan(reader.rows, reader.set_header(header), header.number)

    def _open_workbook(self, wanted: Collection[str]) -> None:
        from systemone.inputs.tables.xlsx import Workbook

        workbook = Workbook(self.path)
        self._hidden_sheets = ", ".join(f"`{name}`" for name in workbook.hidden)
        headers = {name: _find_header(it.rows(), wanted) for name, it in workbook.sheets.items()}
        if not headers:
            raise ValueError("it has no visible sheet")
        most = max(header.names for header in headers.values())
        name, *others = (name for name, header in headers.items() if header.names == most)
        if most and others:
            left_out = ", ".join(f"`{it}`" for it in others)
            log.warning("%s: only the sheet `%s` is read, and not %s", self.path, name, left_out)
        sheet, header = workbook.sheets[name], headers[name].row
        self._scan(sheet.rows, sheet.set_header(header), header.number)

    def _open_json_lines(self) -> None:
        keys: dict[str, int] = {}
        self._scan(partial(read_json_lines, self.path, self._encoding, keys), keys)

    def _open_parquet(self) -> None:
        from systemone.inputs.tables.parquet import ParquetReader

        reader = ParquetReader(self.path, self._parts)
        last_row = self._scan(reader.rows, reader.schema.names)
        reader.add_index(has_gaps=last_row != self.count)
        self.columns, self.types = reader.schema.names, reader.schema.types
        self._kept_columns, self.metadata = list(range(len(self.columns))), reader.metadata

    def _scan(
        self, source: Callable[[], Iterator[Row]], names: Collection[str], header_row: int = 0
    ) -> int:
        """Counts the rows and finds the columns that have a name or a value. Gives the last row."""
        self._source, self._width, self.header_row = source, len(names), header_row
        if header_row > 1 and next(filter(_has_content, source())).number < header_row:
            left_out = "%s: row %s is taken as the header, and the rows above it are left out"
            log.warning(left_out, self.path, header_row)
        self.count = last_row = 0
        filled: set[int] = set()
        lengths: set[int] = set()
        warned: set[str] = set()
        for row in self._data_rows():
            self.count, last_row = self.count + 1, row.number
            for index, cell in enumerate(row.cells):
                if cell is not None and index not in filled and not is_empty(cell):
                    filled.add(index)
            if self._delimited and not row.error:
                lengths.add(len(row.cells))
                if (doubt := self._doubt(row, self._delimited)) and doubt not in warned:
                    warned.add(doubt)
                    log.warning("%s, row %s: %s", self.path, row.number, doubt)
        # Some programs end every row but the header with a delimiter.
        self._padded_width = min(lengths) if lengths and self.count > 2 else 0
        if self._padded_width > self._width:
            padded = "%s: every row has more cells than the header; check it for unquoted %r"
            log.warning(padded, self.path, self._delimited and self._delimited.delimiter)
        if self._delimited:
            filled = {min(index, self._width - 1) for index in filled}
        named = {index: name for index, name in enumerate(names) if name}
        self._kept_columns = sorted(filled | named.keys())
        self.columns = [named.get(index, f"column_{index + 1}") for index in self._kept_columns]
        return last_row

    def _data_rows(self) -> Iterator[Row]:
        return (row for row in self._source() if row.number > self.header_row and _has_content(row))

    def _doubt(self, row: Row, reader: DelimitedReader) -> str | None:
        """What is valid CSV, but is also how a broken file looks."""
        if len(row.cells) < self._width:
            return "has fewer cells than the header; put a cell that holds a line break in quotes"
        is_list = self._width == 1 and self.path.suffix.lower() == ".csv"
        if not is_list and reader.may_be_several_rows(row.source):
            return "a quoted cell spans lines that look like rows; check it for a stray quote"
        return None

    def _merge_extra_cells(self, row: Row, delimiter: str) -> None:
        """Fits a row with too many cells under the header, losing none of its text."""
        cells, width = row.cells, self._width
        is_padded = len(cells) == self._padded_width and all(map(is_empty, cells[width:]))
        # A space follows the commas of a sentence, and not a program's delimiters.
        if is_padded and not any(it.startswith(" ") for it in cells[1:width]):
            return
        row.error = row.error or (
            f"has {len(cells)} cells and the header has {width}; "
            f"put a cell that holds {delimiter!r} in quotes"
        )
        cells[width - 1 :] = [delimiter.join(cells[width - 1 :])]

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
        if not same_content or list(map(_file_version, self._parts)) != self._versions:
            raise SetupError(
                f"{self.path}: changed while it was being read; "
                "restore it and run the same command again"
            )

    def _hash(self) -> str:
        digest = hashlib.sha256()
        for part in self._parts:
            digest.update(b"".join(map(str.encode, part.relative_to(self.path).parts)))
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()


class _HeaderRow(NamedTuple):
    row: Row
    # How many of the wanted names it has.
    names: int
    # It has several cells, and so do the rows under it, which a title or a sentence does not.
    heads_table: bool

    @property
    def rank(self) -> tuple[int, bool, int, bool]:
        return self.names, self.heads_table, -self.row.number, len(self.row.cells) > 1


def _find_header(rows: Iterable[Row], wanted: Collection[str]) -> _HeaderRow:
    """The first row with the most wanted names, unless it is a title that is also a name."""
    names = set(map(normalize, wanted))
    head = list(filter(_has_content, islice(rows, HEAD_ROWS)))
    widths = [sum(not is_empty(it) for it in row.cells) * (len(row.cells) > 1) for row in head]

    def as_header(position: int, row: Row) -> _HeaderRow:
        cells = [cell for cell in row.cells if not is_empty(cell)]
        found = names.intersection(normalize(cell).strip('"') for cell in cells)
        is_sentence = any(isinstance(cell, str) and cell.startswith(" ") for cell in cells)
        under = sum(0 < it <= len(row.cells) for it in widths[position + 1 :])
        heads_table = len(cells) > 1 and not is_sentence and 2 * (under + 1) > len(head)
        return _HeaderRow(row, len(found), heads_table)

    headers = (as_header(position, row) for position, row in enumerate(head))
    return max(headers, key=lambda it: it.rank, default=_HeaderRow(Row(0, []), 0, False))


def _has_content(row: Row) -> bool:
    return bool(row.error) or not all(map(is_empty, row.cells))


def _parts(path: Path) -> list[Path]:
    """A folder's files, less those such as `_SUCCESS` and `.part-0.crc`."""
    if not path.is_dir():
        return [path]
    files = (it.relative_to(path) for it in sorted(path.rglob("*")) if it.is_file())
    parts = [path / it for it in files if not any(name[0] in "._" for name in it.parts)]
    if not parts:
        raise SetupError(f"{path}: is a folder with no Parquet files")
    return parts


def _file_version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
