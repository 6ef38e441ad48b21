"""Streams rows to a file, in the format that the file's extension names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from systemone.config.atomic import replacing
from systemone.inputs.tables import text
from systemone.inputs.tables.cells import (
    SHEET_COLUMNS,
    SHEET_ROWS,
    Columns,
    Row,
    RowWriter,
    deduplicate_names,
    format_of,
    plain,
)
from systemone.inputs.tables.reading import Table
from systemone.protocol.errors import SetupError


@contextmanager
def open_writer(
    path: Path, columns: Columns, metadata: dict[str, str] | None = None, mode: int | None = None
) -> Iterator[RowWriter]:
    """The file appears when the block ends without an error. Only Parquet stores `metadata`."""
    try:
        with (
            replacing(path, mode=mode) as temporary,
            _writer(temporary, columns, metadata) as write,
        ):
            yield write
    except OverflowError as error:
        raise SetupError(f"{path}: {error}; choose another format") from error


@contextmanager
def open_copy(
    path: Path, table: Table, added: Sequence[tuple[str, type]]
) -> Iterator[Callable[[Row, Sequence[Any]], None]]:
    """Writes a table's rows, each with the cells of the `added` columns."""
    is_stored = table.format == format_of(path) == "parquet"
    names = deduplicate_names([*table.columns, *(name for name, _ in added)])
    kinds = [*(table.types if is_stored else [str] * len(table.columns)), *(it for _, it in added)]
    with open_writer(path, dict(zip(names, kinds, strict=True)), table.metadata) as write:
        yield lambda row, cells: write([row.source, *cells] if is_stored else [*row.cells, *cells])


def check_capacity(path: Path, table: Table, added_columns: int = 0) -> None:
    """Refuses a format that would lose part of the table, before any row is answered."""
    if format_of(path) != "xlsx":
        return
    from systemone.inputs.tables.xlsx import escape_cell

    if table.count >= SHEET_ROWS or len(table.columns) + added_columns > SHEET_COLUMNS:
        problem = f"a sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns"
        raise SetupError(f"{path}: {problem}; choose another format")
    for row in table.rows():
        for name, cell in zip(table.columns, row.cells, strict=True):
            try:
                escape_cell(plain(cell))
            except OverflowError as error:
                place = f"{table.path}, row {row.number}, column `{name}`"
                raise SetupError(f"{path}: {error}: {place}; choose another format") from error


def _writer(
    path: Path, columns: Columns, metadata: dict[str, str] | None
) -> AbstractContextManager[RowWriter]:
    # Each library takes a noticeable time to import.
    match format_of(path):
        case "xlsx":
            from systemone.inputs.tables.xlsx import write_workbook

            return write_workbook(path, columns)
        case "parquet":
            from systemone.inputs.tables.parquet import write_parquet

            return write_parquet(path, columns, metadata)
        case "jsonl":
            return text.write_json_lines(path, columns)
    return text.write_delimited(path, columns)
