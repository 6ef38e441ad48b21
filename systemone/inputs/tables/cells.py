"""What reading and writing share: formats, rows, and how names and values are compared."""

import base64
import datetime
import difflib
import hashlib
import json
import math
import unicodedata
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from systemone.protocol.errors import SetupError, shorten

FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".xlsx": "xlsx",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
# Excel's own limits.
SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL, SHEET_DIGITS = 1_048_576, 16_384, 32_767, 15
# What a spreadsheet shows, and exports, in place of a formula's value.
FORMULA_ERRORS = frozenset(
    ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"]
)

RowWriter: TypeAlias = Callable[[Sequence[Any]], None]
# For each name `float`, `int`, `bool`, `str` or a type of Arrow's. Only Parquet records them.
Columns: TypeAlias = dict[str, Any]

encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


class Row(Struct):
    # As an editor or a spreadsheet shows it: the first is 1, and titles and empty rows count.
    number: int
    cells: list[Any]
    # Why it cannot be used.
    error: str | None = None
    # As the file holds it: a CSV row's text, or a Parquet row's batch and its index there.
    source: Any = None
    # Which of a job's input files it is from.
    file: int = 0

    def digest(self) -> str:
        return hashlib.sha256(encode(self.cells)).hexdigest()[:16]


@dataclass(frozen=True)
class FormattedNumber:
    """A spreadsheet's number that the sheet shows in another way, such as 417 as `00417`."""

    value: int | float
    format: str
    text: str
    # A postal code or a telephone number, as opposed to an amount.
    is_identifier: bool


@dataclass(frozen=True)
class UnusableCell:
    """It is copied to an output, but fails its row if it is a state or a label."""

    value: Any
    problem: str


def problem_with(cell: Any) -> str | None:
    """Why a cell cannot be a state or a label, as in "holds ..."."""
    if isinstance(cell, str) and cell in FORMULA_ERRORS:
        return f"holds the spreadsheet error {cell}; correct its formula"
    return cell.problem if isinstance(cell, UnusableCell) else None


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise SetupError(f"{path}: its extension gives its format; use {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def to_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, FormattedNumber):
        return value.text
    if isinstance(value, UnusableCell):
        return to_text(value.value)
    if isinstance(value, float) and not math.isfinite(value):  # `encode` would give null
        return json.dumps(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time.min:
        value = value if value.tzinfo else value.date()  # a spreadsheet's dates are midnights
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta | uuid.UUID):
        return str(value)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else encode(value).decode()


def plain(cell: Any) -> Any:
    """In a format without number formats, an identifier is text and an amount stays a number."""
    if isinstance(cell, FormattedNumber):
        return cell.text if cell.is_identifier else cell.value
    return cell.value if isinstance(cell, UnusableCell) else cell


def is_empty(value: Any) -> bool:
    # A data frame saves a missing value as NaN.
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def normalize(value: Any) -> str:
    """A name or a label, ignoring letter case, extra spaces and underscores."""
    text = unicodedata.normalize("NFKC", to_text(value)).casefold()
    return " ".join(text.replace("_", " ").split()) or text.strip()


def closest_matches(name: str, known: Collection[str], count: int = 3) -> str:
    by_folded = {normalize(candidate): candidate for candidate in known}
    found = difflib.get_close_matches(shorten(normalize(name)), by_folded, count, cutoff=0)
    return ", ".join(f"`{shorten(by_folded[match])}`" for match in found)


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """A name that is taken gets a number: `error`, `error_2`."""
    taken: dict[str, int] = {}
    for name in names:
        candidate = name
        while candidate in taken:
            taken[name] += 1
            candidate = f"{name}_{taken[name]}"
        taken[candidate] = 1
    return list(taken)
