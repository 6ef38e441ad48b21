"""Reads and writes the tables that are text: CSV, TSV and JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from systemone.inputs.tables.cells import Columns, Row, RowWriter, encode, format_of, plain, to_text
from systemone.protocol.strict_json import SURROGATE

MAX_CELL_CHARS = 32 << 20
# What a spreadsheet would run. Text that only looks escaped is escaped too, so that it reads back.
FORMULA = re.compile(r"'*([\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
NUMBER = re.compile(r"'*[+-]?((\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?|Infinity)")
# A spreadsheet that splits at another delimiter would start a formula there. The csv module does
# not quote a carriage return, and `DelimitedReader` doubts a TSV cell with tabs and line breaks.
QUOTE_ROW = re.compile(r"[,;|\t] *[=+\-@\uff1d\uff0b\uff0d\uff20]|[\r\t]")

# A number stays as it was written: the model sees 1.10, and so does the output. Python also
# writes NaN, which means a missing value, and Infinity, which JSON can hold only as text.
_json = json.JSONDecoder(
    parse_float=msgspec.Raw,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)


class DelimitedReader:
    def __init__(self, path: Path, encoding: str, delimiter: str) -> None:
        self.delimiter, self._path, self._encoding = delimiter, path, encoding
        self._width, self._spaced = 0, False

    def set_header(self, header: Row) -> list[str]:
        """Returns the columns' names."""
        names = header.cells
        self._width = len(names)
        # The file was typed with a space after each delimiter.
        self._spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        return [name.strip().strip('"') for name in names]

    def rows(self) -> Iterator[Row]:
        csv.field_size_limit(MAX_CELL_CHARS)
        for number, (cells, text) in enumerate(self._records(), 1):
            row = Row(number, cells or [], source=text.rstrip("\r\n"))
            if self._width == 1 and (cells is None or len(cells) > 1):
                row.cells = [row.source]  # a delimiter or a stray quote can only be text
            elif cells is None:
                row.cells = row.source.split(self.delimiter)
                row.error = self._error(row)
            if "'" in text:
                row.cells = [
                    it[1:] if it[:1] == "'" and _is_formula(it) else it for it in row.cells
                ]
            yield row

    def may_be_several_rows(self, text: str) -> bool:
        """Whether a record's lines would each be a whole row if its quotes were stray ones."""
        if "\n" not in text or f'"{self.delimiter}"' in text:
            return False
        lines = [line for line in text.split("\n") if line.strip()]
        return len(lines) > 1 and all(it.count(self.delimiter) + 1 == self._width for it in lines)

    def _records(self) -> Iterator[tuple[list[str] | None, str]]:
        """Each record's cells, which are None if it has a stray quote, and its text."""
        lines, taken = _lines(self._path, self._encoding), list[str]()

        def take(lines: Iterable[str]) -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line

        reader = self._parse(take(lines))
        while True:
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                cells = None
            text = "".join(taken)
            # Most programs write TSV without quoting, and a tab inside a cell is rare.
            if self.delimiter == "\t" and self._width > 1 and self.may_be_several_rows(text[:-1]):
                yield from ((None, line) for line in taken)
            elif cells is None:
                # A stray quote swallowed rows. The last line may open a quoted cell of its own.
                again = [taken.pop()] if len(taken) > 1 else []
                yield from ((self._parse_alone(line), line) for line in taken)
                reader = self._parse(take(chain(again, lines)))
            elif len(taken) > 1 and text.endswith("\r\n"):  # a Windows program changed them all
                yield [cell.replace("\r\n", "\n") for cell in cells], text
            else:
                yield cells, text
            taken.clear()

    def _parse(self, lines: Iterable[str]) -> Iterator[list[str]]:
        spaced = self._spaced
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=spaced, strict=True)

    def _parse_alone(self, line: str) -> list[str] | None:
        try:
            return next(self._parse([line]))
        except csv.Error:
            return None

    def _error(self, row: Row) -> str | None:
        if max(map(len, row.cells)) > MAX_CELL_CHARS:
            return f"has a cell of more than {MAX_CELL_CHARS:,} characters"
        if self.delimiter == "\t":
            return None
        return 'has a stray quote; put the cell in quotes, and write a quote inside it as ""'


@contextmanager
def write_delimited(path: Path, columns: Columns) -> Iterator[RowWriter]:
    with path.open("w", encoding="utf-8", newline="") as file:
        # With CRLF between the rows, one inside a cell would read back as LF.
        dialect: dict[str, Any] = {"lineterminator": "\n"}
        dialect["delimiter"] = "\t" if format_of(path) == "tsv" else ","
        minimal = csv.writer(file, **dialect)
        quoted = csv.writer(file, **dialect, quoting=csv.QUOTE_ALL)

        def write(cells: Sequence[Any]) -> None:
            texts = [f"'{it}" if _is_formula(it) else it for it in map(to_text, map(plain, cells))]
            (quoted if any(map(QUOTE_ROW.search, texts)) else minimal).writerow(texts)

        write(list(columns))
        yield write


def read_json_lines(path: Path, encoding: str, columns: dict[str, int]) -> Iterator[Row]:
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


@contextmanager
def write_json_lines(path: Path, columns: Columns) -> Iterator[RowWriter]:
    with path.open("wb") as file:

        def write(cells: Sequence[Any]) -> None:
            file.write(encode(dict(zip(columns, map(plain, cells), strict=True))) + b"\n")

        yield write


def _is_formula(text: str) -> bool:
    return bool(FORMULA.match(text)) and not NUMBER.fullmatch(text)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding, newline="") as file:
        if first := file.readline().removeprefix("\ufeff"):
            yield first
        yield from file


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
