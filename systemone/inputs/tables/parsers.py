"""Streams the raw rows of each file format."""

import csv
import json
import re
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from systemone.inputs.tables.cells import Row
from systemone.inputs.tables.number_formats import apply_format
from systemone.protocol.strict_json import SURROGATE

MAX_CELL_CHARS = 32 << 20
PARQUET_BATCH = 1024
# How a sheet spells a control character, or an underscore that could pass for the start of one.
SHEET_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")

# A number stays as it was written: the model sees 1.10, and so does the output. Python also
# writes NaN, which means a missing value, and Infinity, which JSON can hold only as text.
_json = json.JSONDecoder(
    parse_float=msgspec.Raw,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)


def delimited(path: Path, encoding: str, delimiter: str, spaced: bool = False) -> Iterator[Row]:
    """`spaced` is for a file that was typed with a space after each delimiter."""
    csv.field_size_limit(MAX_CELL_CHARS)
    lines = _lines(path, encoding)
    taken: list[str] = []
    pushed_back: deque[str] = deque()

    def take() -> str:
        taken.append(pushed_back.popleft() if pushed_back else next(lines, ""))
        return taken[-1]

    number = 0
    while True:
        reader = csv.reader(
            iter(take, ""), delimiter=delimiter, skipinitialspace=spaced, strict=True
        )
        try:
            for cells in reader:
                number += 1
                source = "".join(taken).removesuffix("\n")
                taken.clear()
                yield Row(number, cells, source=source)
            return
        except csv.Error:
            # A stray quote swallows the lines after it, which are rows of their own.
            number += 1
            first, *rest = filter(None, taken)
            pushed_back.extendleft(reversed(rest))
            taken.clear()
            error = 'has a stray quote; put the cell in quotes, and write a quote inside it as ""'
            yield Row(number, [*first.rstrip("\n").split(delimiter)], error)


def sheet_names(path: Path) -> list[str]:
    with closing(_workbook(path)) as workbook:
        return [sheet.title for sheet in workbook.worksheets]


def sheet(path: Path, name: str) -> Iterator[Row]:
    with closing(_workbook(path)) as workbook:
        workbook[name].reset_dimensions()  # some programs record a wrong size
        for number, cells in enumerate(workbook[name].iter_rows(), 1):
            yield Row(number, list(map(_cell_value, cells)))


def json_lines(path: Path, encoding: str, columns: dict[str, int]) -> Iterator[Row]:
    """Adds each new key to `columns`, with its position."""
    for number, line in enumerate(_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            members = _json_object(line)
        except (ValueError, RecursionError) as error:
            yield Row(number, [], f"line {number} is not one JSON object: {error}")
            continue
        for key in members:
            columns.setdefault(key, len(columns))
        yield Row(number, [members.get(key) for key in columns])


def parquet_schema(path: Path) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.read_schema(path)


def parquet(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    number = 0
    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(PARQUET_BATCH, use_threads=False):
            for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                number += 1
                yield Row(number, list(cells))


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding) as file:
        if first := file.readline().removeprefix("\ufeff"):
            yield first
        yield from file


def _workbook(path: Path) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        return openpyxl.load_workbook(path, read_only=True, data_only=True)


def _cell_value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return SHEET_ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    return apply_format(value, cell.number_format) if type(value) in (int, float) else value


def _json_object(line: str) -> dict[str, Any]:
    try:
        members = _json.decode(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} (column {error.pos + 1})") from error
    if not isinstance(members, dict):
        raise ValueError("write one object on each line, as in {...}")
    return dict(_without_surrogates(members)) if "\\ud" in line.lower() else members


def _without_surrogates(value: Any) -> Any:
    """Half of an emoji, as truncation leaves it, becomes U+FFFD: UTF-8 cannot hold it."""
    if isinstance(value, dict):
        return dict(_without_surrogates([key, item]) for key, item in value.items())
    if isinstance(value, list):
        return list(map(_without_surrogates, value))
    return SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
