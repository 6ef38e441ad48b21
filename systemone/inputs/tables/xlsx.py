"""Reads and writes Excel workbooks.

Sheets are read from their XML, since no library streams what a sheet shows. openpyxl's streaming
mode has no merged cells, no Strict OOXML and no limit on a cell. calamine has no number formats,
skips a formula without a value, and allocates the whole rectangle that a sheet's cells span.
"""

import datetime
import functools
import math
import posixpath
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

import msgspec
import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, coordinate_to_tuple
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from systemone.config.atomic import write_errors
from systemone.inputs.tables.cells import (
    FORMULA_ERRORS,
    SHEET_CELL,
    SHEET_DIGITS,
    Columns,
    FormattedNumber,
    Row,
    RowWriter,
    UnusableCell,
    is_empty,
    plain,
    to_text,
)
from systemone.inputs.tables.number_formats import apply_format

# Of XML. A real sheet is compressed about ten times.
MAX_ROW_BYTES, MAX_COMPRESSION, SMALL_PART_BYTES = 16 << 20, 200, 64 << 20
CHUNK_BYTES = 1 << 15
# How a sheet spells a control character, or an underscore that could pass for the start of one.
ESCAPED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)
TO_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=[xX][0-9A-Fa-f]{4}[_\x00-\x1f])")
NO_VALUE = "holds a formula with no saved value; open the file in a spreadsheet and save it"
ROUNDED = f"holds a number that a spreadsheet rounded to {SHEET_DIGITS} digits; enter it as text"


class Workbook:
    def __init__(self, path: Path) -> None:
        self._path = path
        book = self._related("")["officeDocument"]
        related = self._related(book)
        self.sheets: dict[str, Sheet] = {}
        self.hidden: list[str] = []
        self._epoch, self._is_uncalculated = WINDOWS_EPOCH, False
        for it in self.elements(book, 1):
            if _name(it) == "workbookPr" and it.get("date1904") in ("1", "true"):
                self._epoch = MAC_EPOCH
            self._is_uncalculated |= it.get("fullCalcOnLoad") in ("1", "true")
            for sheet in it.iterfind("{*}sheet"):
                if sheet.get("state", "visible") != "visible":
                    self.hidden.append(sheet.attrib["name"])
                else:
                    id = next(value for key, value in sheet.items() if key.endswith("}id"))
                    self.sheets[sheet.attrib["name"]] = Sheet(self, related[id])
        self._strings = list(map(_text, self.elements(related.get("sharedStrings"), 1)))
        self._formats = self._number_formats(related.get("styles"))

    def elements(self, part: str | None, depth: int) -> Iterator[Element]:
        """Streams the elements at a depth below a part's root."""
        if part is None:
            return
        builder = TreeBuilder()
        # The parser adds the document to this, which shows the tree as it grows.
        holder, parser, unfinished = builder.start("", {}), XMLParser(target=builder), 0
        for chunk in self.chunks(part):
            parser.feed(chunk)
            if (unfinished := unfinished + len(chunk)) > MAX_ROW_BYTES:
                raise ValueError(f"a row or a cell is larger than {MAX_ROW_BYTES >> 20} MiB")
            for element in _take_finished(holder, depth, keep=1):
                unfinished = 0
                yield element
        parser.close()
        yield from _take_finished(holder, depth, keep=0)

    def chunks(self, part: str) -> Iterator[bytes]:
        with zipfile.ZipFile(self._path) as archive:
            info = archive.getinfo(part)
            if info.file_size > max(SMALL_PART_BYTES, MAX_COMPRESSION * info.compress_size):
                raise ValueError(
                    f"{part} unpacks to {info.file_size:,} bytes, "
                    f"and the limit is {MAX_COMPRESSION} times its size"
                )
            with archive.open(info) as file:
                yield from iter(functools.partial(file.read, CHUNK_BYTES), b"")

    def value(self, cell: Element, namespace: str) -> Any:
        kind, text = cell.get("t", "n"), cell.findtext(namespace + "v")
        if kind == "s" and text:
            return self._strings[int(text)]
        if kind == "inlineStr":
            return "".join(map(_text, cell.iterfind(namespace + "is")))
        # A library that cannot calculate saves no value, or else 0.
        is_missing = text is None or (kind != "str" and not text)
        if is_missing or (text == "0" and self._is_uncalculated):
            formula = cell.findtext(namespace + "f")
            if formula is not None:
                return UnusableCell(f"={formula}", NO_VALUE)
        if not text:
            return None
        match kind:
            case "n":
                return self._number(text, self._formats.get(cell.get("s", "0"), "General"))
            case "b":
                return text in ("1", "true")
            case "d":
                return from_ISO8601(text)
            case "e" if text not in FORMULA_ERRORS:
                return UnusableCell(text, f"holds the spreadsheet error {text}")
        return _unescape(text)

    def _number(self, text: str, code: str) -> Any:
        value = int(text) if text.lstrip("-").isdigit() else float(text)
        if abs(value) >= 10**SHEET_DIGITS and _looks_rounded(text):
            return UnusableCell(value, ROUNDED)
        if code == "General":
            return value
        is_date, is_duration = _date_kind(code)
        if not is_date:
            return apply_format(value, code)
        try:
            return from_excel(value, self._epoch, timedelta=is_duration)
        except (OverflowError, ValueError):
            return UnusableCell(value, "is formatted as a date, and is too large for one")

    def _related(self, part: str) -> dict[str, str]:
        """The parts that a part refers to, by id and by type."""
        folder, name = posixpath.split(part)
        related = {}
        for it in self.elements(posixpath.join(folder, "_rels", f"{name}.rels"), 1):
            target = posixpath.normpath(posixpath.join(folder, it.attrib["Target"])).lstrip("/")
            related[it.attrib["Id"]] = related[posixpath.basename(it.attrib["Type"])] = target
        return related

    def _number_formats(self, part: str | None) -> dict[str, str]:
        """By a cell's `s`, which is a position in the list of cell styles."""
        codes = {str(id): code for id, code in BUILTIN_FORMATS.items()}
        ids: list[str] = []
        for section in self.elements(part, 1):
            if _name(section) == "numFmts":
                codes |= {it.attrib["numFmtId"]: it.attrib["formatCode"] for it in section}
            elif _name(section) == "cellXfs":
                ids = [it.get("numFmtId", "0") for it in section]
        return {str(index): codes.get(id, "General") for index, id in enumerate(ids)}


class Sheet:
    def __init__(self, workbook: Workbook, part: str) -> None:
        self._workbook, self._part = workbook, part
        self._named: set[int] = set()
        # By their first row: their first and last column, and their last row.
        self._merged: dict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def set_header(self, header: Row) -> list[str]:
        """Returns the columns' names. Under them, a merged cell fills the cells that it covers."""
        names = [to_text(cell).strip() for cell in header.cells]
        self._named = {index for index, name in enumerate(names) if name}
        for it in self._workbook.elements(self._part, 2):  # the list comes after the rows
            if _name(it) == "mergeCell" and ":" in it.attrib["ref"]:
                (top, left), (bottom, right) = map(coordinate_to_tuple, it.attrib["ref"].split(":"))
                if top > header.number:
                    self._merged[top].append((left - 1, min(right, len(names)) - 1, bottom))
        return names

    def rows(self) -> Iterator[Row]:
        number = 0
        # By column: the last row that a merged cell covers, and its value.
        covered: dict[int, tuple[int, Any]] = {}
        for element in self._workbook.elements(self._part, 2):
            if _name(element) != "row":
                continue
            number = int(float(element.get("r", number + 1)))
            values = self._values(element)
            for left, right, bottom in self._merged.get(number, ()):
                columns = self._named.intersection(range(left, right + 1))
                covered |= dict.fromkeys(columns, (bottom, values.get(left)))
            if all(map(is_empty, values.values())):
                continue
            values |= {index: it for index, (bottom, it) in covered.items() if number <= bottom}
            yield Row(number, list(map(values.get, range(max(values) + 1))))

    def _values(self, row: Element) -> dict[int, Any]:
        namespace, values, index = row.tag.removesuffix("row"), {}, -1
        for cell in row:
            place = cell.get("r")
            index = column_index_from_string(place.rstrip("0123456789")) - 1 if place else index + 1
            if len(cell) and (value := self._workbook.value(cell, namespace)) not in (None, ""):
                values[index] = value
        return values


@contextmanager
def write_workbook(path: Path, columns: Columns) -> Iterator[RowWriter]:
    """Raises `OverflowError` for a cell that a sheet cannot hold."""
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Answers")
    sheet.freeze_panes = "A2"
    # openpyxl collects the rows in a file there.
    temporary_folder = f"the temporary folder {tempfile.gettempdir()} (set TMPDIR to change it)"

    def as_cell(value: Any) -> Any:
        stored = value.value if isinstance(value, FormattedNumber) else plain(value)
        if stored is None or isinstance(stored, bool) or _fits_as_date(stored):
            return stored
        number = _exact_number(stored)
        cell = WriteOnlyCell(sheet, number or escape_cell(plain(value)))
        cell.data_type = "n" if number else "s"  # never a formula
        if number and isinstance(value, FormattedNumber):
            cell.number_format = value.format
        return cell

    def write(cells: Sequence[Any]) -> None:
        with write_errors(temporary_folder):
            sheet.append(list(map(as_cell, cells)))

    try:
        write(list(columns))
        yield write
        with write_errors(temporary_folder):
            sheet.close()
    except BaseException:
        with suppress(Exception):  # an open sheet would print a traceback at exit
            sheet.close()
        raise
    workbook.save(path)


def escape_cell(value: Any) -> str:
    """Raises `OverflowError` for text that a sheet would cut."""
    text = TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", to_text(value))
    if (length := len(text.encode("utf-16-le")) // 2) > SHEET_CELL:
        raise OverflowError(f"a cell holds {SHEET_CELL:,} characters, and this has {length:,}")
    return text


def _exact_number(value: Any) -> str | None:
    """A number's digits, unless a spreadsheet would lose some of them."""
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else None
    if not isinstance(value, int | Decimal | msgspec.Raw):
        return None
    number = Decimal(text := to_text(value))
    return text if abs(number) < 10**SHEET_DIGITS and Decimal(repr(float(text))) == number else None


def _fits_as_date(value: Any) -> bool:
    """A sheet has no time zones, no year before 1900 and nothing finer than a millisecond."""
    if isinstance(value, datetime.timedelta):
        return not value.microseconds % 1000
    if not isinstance(value, datetime.date | datetime.time) or getattr(value, "tzinfo", None):
        return False
    return getattr(value, "year", 1900) >= 1900 and not getattr(value, "microsecond", 0) % 1000


def _looks_rounded(text: str) -> bool:
    """Whether zeros follow about 15 digits, as in a long identifier and not in 6.02E+23."""
    number = Decimal(text)
    digits = len("".join(map(str, number.as_tuple().digits)).rstrip("0"))
    return SHEET_DIGITS - 3 <= digits <= min(SHEET_DIGITS + 2, number.adjusted())


@functools.lru_cache(256)
def _date_kind(code: str) -> tuple[bool, bool]:
    return is_date_format(code), is_timedelta_format(code)


def _take_finished(parent: Element, depth: int, keep: int) -> Iterator[Element]:
    """Removes what is finished from a growing tree, which is all but each level's last element."""
    finished = parent[: len(parent) - keep]
    if depth == 0:
        yield from finished
    else:
        for index, child in enumerate(parent):
            yield from _take_finished(child, depth - 1, keep=int(index >= len(finished)))
    del parent[: len(finished)]


def _name(element: Element) -> str:
    """Without its namespace, which Strict OOXML has another of."""
    return element.tag.rpartition("}")[2]


def _text(string: Element) -> str:
    """Leaves out the phonetic guide that Japanese text has."""
    runs = (child for child in string if _name(child) in ("t", "r"))
    return _unescape(
        "".join(it.text or "" for run in runs for it in run.iter() if _name(it) == "t")
    )


def _unescape(text: str) -> str:
    return ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)
