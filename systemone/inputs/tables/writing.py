"""Streams rows to a file, in the format that the file's extension names."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from systemone.config.atomic import replacing
from systemone.inputs.tables.cells import FormattedNumber, encode, format_of, to_text
from systemone.inputs.tables.reading import Table
from systemone.protocol.errors import SetupError

RowWriter: TypeAlias = Callable[[Sequence[Any]], None]
# For each name `float`, `int`, `bool`, `str` or a type of Arrow's. Only Parquet records them.
Columns: TypeAlias = dict[str, Any]

FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# A spreadsheet that splits at another delimiter would start a cell there.
INNER_FORMULA = re.compile(r"[,;|\t] *[=+\-@\uff1d\uff0b\uff0d\uff20]")
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
# What XML cannot hold, and an underscore that a spreadsheet would take for the start of an escape.
TO_ESCAPE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL = 1_048_576, 16_384, 32_767
SHEET_DIGITS = 15
ROW_GROUP = 4096


@contextmanager
def open_writer(
    path: Path, columns: Columns, metadata: dict[str, str] | None = None
) -> Iterator[RowWriter]:
    """The file appears when the block ends without an error. Only Parquet stores `metadata`."""
    writers: dict[str, Callable[[Path, Columns], AbstractContextManager[RowWriter]]] = {
        "xlsx": _workbook,
        "jsonl": _json_lines,
        "parquet": partial(_parquet, metadata=metadata),
    }
    kind = format_of(path)
    with replacing(path) as temporary, writers.get(kind, _delimited)(temporary, columns) as write:
        yield write if kind == "xlsx" else lambda cells: write(list(map(_unformatted, cells)))


def check_capacity(path: Path, table: Table, added_columns: int = 0) -> None:
    """Refuses a format that would lose part of the table."""
    if format_of(path) != "xlsx":
        return
    if table.count >= SHEET_ROWS or table.longest_cell > SHEET_CELL:
        raise SetupError(
            f"{path}: a sheet holds {SHEET_ROWS:,} rows and {SHEET_CELL:,} characters a cell, and "
            f"{table.path} has {table.count:,} and {table.longest_cell:,}; choose another format"
        )
    if len(table.columns) + added_columns > SHEET_COLUMNS:
        raise SetupError(f"{path}: a sheet holds {SHEET_COLUMNS:,} columns; choose another format")


def _unformatted(cell: Any) -> Any:
    """In a format without number formats, an identifier is text and an amount stays a number."""
    if isinstance(cell, FormattedNumber):
        return cell.text if cell.is_identifier else cell.value
    return cell


@contextmanager
def _delimited(path: Path, columns: Columns) -> Iterator[RowWriter]:
    def as_text(value: Any) -> str:
        text = to_text(value)
        return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text

    with path.open("w", encoding="utf-8", newline="") as file:
        delimiter = "\t" if format_of(path) == "tsv" else ","
        plain = csv.writer(file, delimiter=delimiter)
        quoted = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)

        def write(cells: Sequence[Any]) -> None:
            texts = list(map(as_text, cells))
            (quoted if any(map(INNER_FORMULA.search, texts)) else plain).writerow(texts)

        write(list(columns))
        yield write


@contextmanager
def _json_lines(path: Path, columns: Columns) -> Iterator[RowWriter]:
    with path.open("wb") as file:

        def write(cells: Sequence[Any]) -> None:
            file.write(encode(dict(zip(columns, cells, strict=True))) + b"\n")

        yield write


@contextmanager
def _workbook(path: Path, columns: Columns) -> Iterator[RowWriter]:
    import openpyxl
    from openpyxl.cell.cell import KNOWN_TYPES, WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Answers")
    sheet.freeze_panes = "A2"

    def as_cell(value: Any) -> Any:
        if isinstance(value, FormattedNumber):
            cell = WriteOnlyCell(sheet, value.value)
            cell.number_format = value.format
            return cell
        if isinstance(value, msgspec.Raw):
            value = float(bytes(value))
        fits = isinstance(value, KNOWN_TYPES) and not isinstance(value, str | bytes)
        too_long = isinstance(value, int) and abs(value) >= 10**SHEET_DIGITS
        if fits and not too_long and getattr(value, "tzinfo", None) is None:
            return value
        text = TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", to_text(value))
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # never a formula
        return cell

    sheet.append(list(map(as_cell, columns)))
    try:
        yield lambda cells: sheet.append(list(map(as_cell, cells)))
    finally:
        sheet.close()  # a failed save would leave it open, and print a traceback at exit
        workbook.save(path)


@contextmanager
def _parquet(path: Path, columns: Columns, metadata: dict[str, str] | None) -> Iterator[RowWriter]:
    import pyarrow.parquet

    types = {
        float: pyarrow.float64(),
        bool: pyarrow.bool_(),
        int: pyarrow.int64(),
        str: pyarrow.string(),
    }
    fields = [(name, types.get(kind, kind)) for name, kind in columns.items()]
    schema = pyarrow.schema(fields, metadata or None)
    # Arrow refuses to round a long whole number, such as an extracted parcel number.
    casts: dict[Any, Callable[[Any], Any]] = {str: to_text, float: float}
    group: list[list[Any]] = []

    def write(cells: Sequence[Any]) -> None:
        typed = zip(cells, columns.values(), strict=True)
        group.append([casts[k](c) if k in casts and c is not None else c for c, k in typed])
        if len(group) == ROW_GROUP:
            flush()

    def flush() -> None:
        if group:
            writer.write_table(pyarrow.table(list(zip(*group, strict=True)), schema=schema))
            group.clear()

    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        yield write
        flush()
