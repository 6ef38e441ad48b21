"""What reading and writing share: formats, rows, and how names and values are compared."""

import datetime
import difflib
import hashlib
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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

encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


class Row(Struct):
    # As an editor or a spreadsheet shows it: the first is 1, and titles and empty rows count.
    number: int
    cells: list[Any]
    # Why it cannot be used.
    error: str | None = None
    # For a CSV row, its text in the file.
    source: str = ""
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


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise SetupError(f"{path}: its extension gives its format; use {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def to_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, FormattedNumber):
        return value.text
    if isinstance(value, datetime.datetime) and value.time() == datetime.time.min:
        value = value if value.tzinfo else value.date()  # a spreadsheet's dates are midnights
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value) if isinstance(value, datetime.timedelta) else encode(value).decode()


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
