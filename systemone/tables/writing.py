"""Writes rows as they come, in the format that the file's extension names."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from systemone.protocol.errors import SetupError
from systemone.tables.cells import encode, format_of, to_text
from systemone.tables.reading import Table

RowWriter: TypeAlias = Callable[[Sequence[Any]], None]
# For each name `float`, `bool`, `str` or a type of Arrow's. Only Parquet records them.
Columns: TypeAlias = dict[str, Any]

FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
# What XML cannot hold, and an underscore that a spreadsheet would take for the start of an escape.
TO_ESCAPE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL = 1_048_576, 16_384, 32_767
SHEET_DIGITS = 15
ROW_GROUP = 4096


def open_writer(path: Path, columns: Columns) -> AbstractContextManager[RowWriter]:
    writers = {"xlsx": _workbook, "jsonl": _json_lines, "parquet": _parquet}
    return writers.get(format_of(path), _delimited)(path, columns)


def check_capacity(path: Path, table: Table) -> None:
    """Refuse a format that would lose part of the table."""
    if format_of(path) == "xlsx" and (table.count >= SHEET_ROWS or table.longest_cell > SHEET_CELL):
        raise SetupError(
            f"{path}: a sheet holds {SHEET_ROWS:,} rows and {SHEET_CELL:,} characters a cell, and "
            f"{table.path} has {table.count:,} and {table.longest_cell:,}; choose another format"
        )


@contextmanager
def _delimited(path: Path, columns: Columns) -> Iterator[RowWriter]:
    def as_text(value: Any) -> str:
        text = to_text(value)
        return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text

    with path.open("w", encoding="utf-8", newline="", buffering=1) as file:
        writer = csv.writer(file, delimiter="\t" if format_of(path) == "tsv" else ",")
        writer.writerow(map(as_text, columns))
        yield lambda cells: writer.writerow(map(as_text, cells))


@contextmanager
def _json_lines(path: Path, columns: Columns) -> Iterator[RowWriter]:
    with path.open("wb") as file:

        def write(cells: Sequence[Any]) -> None:
            file.write(encode(dict(zip(columns, cells, strict=True))) + b"\n")
            file.flush()

        yield write


@contextmanager
def _workbook(path: Path, columns: Columns) -> Iterator[RowWriter]:
    import openpyxl
    from openpyxl.cell.cell import KNOWN_TYPES, WriteOnlyCell

    if len(columns) > SHEET_COLUMNS:
        raise SetupError(f"{path}: a sheet holds {SHEET_COLUMNS:,} columns; choose another format")
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Answers")
    sheet.freeze_panes = "A2"

    def as_cell(value: Any) -> Any:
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
        workbook.save(path)


@contextmanager
def _parquet(path: Path, columns: Columns) -> Iterator[RowWriter]:
    import pyarrow.parquet

    types = {float: pyarrow.float64(), bool: pyarrow.bool_(), str: pyarrow.string()}
    schema = pyarrow.schema([(name, types.get(kind, kind)) for name, kind in columns.items()])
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
        try:
            yield write
        finally:
            flush()
