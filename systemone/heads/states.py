"""Reads a state by the schema of the labelled rows: their fields, and no others.

A text is a record with one field. A table's cell `39` and a request's number 39 read the same.
"""

import datetime
import functools
import hashlib
import math
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import msgspec
from dateutil import parser
from msgspec import Struct

from systemone.engines.base import Embedding
from systemone.prompts.builder import render
from systemone.protocol.schema import Text

FieldPath: TypeAlias = tuple[str | int, ...]
FieldType: TypeAlias = Literal["text", "category", "number", "date"]
# What a state holds in a field. A category that the rows did not have is a `text`.
Found: TypeAlias = FieldType | Literal["missing", "list", "object"]
Modality: TypeAlias = Literal["text", "image"]

# How spreadsheets, R and pandas write a missing value.
MISSING = frozenset(["n/a", "#n/a", "na", "<na>", "nan", "nat", "null", "none", "?", "-"])
UNITS = re.compile(r"^'|[\s$%\u00a2-\u00a5\u20a0-\u20c0]")
# By whether the comma is the decimal separator.
NUMBERS = {
    False: re.compile(r"[+-]?(\d{1,3}(,\d{3})+|\d*)\.?\d*(e[+-]?\d+)?", re.I),
    True: re.compile(r"[+-]?(\d{1,3}(\.\d{3})+|\d*),?\d*(e[+-]?\d+)?", re.I),
}
DATE = re.compile(
    r"\d{1,4}([./-])(\d\d?|[a-z]{3})\1\d{1,4}|(\d\d?\.? [a-z]{3,9}|[a-z]{3,9} \d\d?),? \d{4}", re.I
)
MAX_VALUE_CHARACTERS = 48
EPOCH = datetime.datetime(1970, 1, 1)


class StateField(Struct, frozen=True, omit_defaults=True, dict=True):
    path: FieldPath
    type: FieldType
    # What the rows held often enough to learn from.
    usual: tuple[Found, ...] = ()
    # Hashes, so that a file holds no text of its rows.
    categories: tuple[int, ...] = ()
    # A number beyond these is far outside those of the rows.
    low: float = 0.0
    high: float = 0.0
    decimal_comma: bool = False
    day_first: bool = False

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "state"

    @functools.cached_property
    def codes(self) -> dict[int, int]:
        return {category: code for code, category in enumerate(self.categories)}

    def read(self, cell: Any) -> tuple[Found, Any]:
        """A number, or a date in days, is NaN where the cell has none, and a text is empty."""
        text, found = as_text(cell), container_of(cell)
        if self.type in ("number", "date"):
            value = (
                to_number(cell, self.decimal_comma)
                if self.type == "number"
                else to_days(text, self.day_first)
            )
            if value is not None:
                return self.type, value
            return (
                "missing" if not text or text.casefold() in MISSING else found or "text"
            ), math.nan
        if not text:
            return "missing", ""
        if self.type == "text" and self.path and text.casefold() in MISSING:
            return "missing", text
        if self.type == "text":
            return found or ("text" if to_number(cell) is None else "number"), text
        text = as_category(cell)
        return ("category" if hash_of(text) in self.codes else found or "text"), text


class Reading(Struct):
    """A state as a classifier or a scope reads it."""

    # For each field of the schema.
    found: list[Found]
    values: list[Any]
    # Of its text fields together.
    text: str
    images: int
    # Added by whoever has the encoders.
    embeddings: dict[Modality, Embedding] = {}

    def digest(self, images: Sequence[bytes]) -> bytes:
        """The same for states that differ in case, spacing or other fields. `images` are hashes."""
        values = [
            " ".join(it.split()).casefold() if isinstance(it, str) else it for it in self.values
        ]
        return hashlib.sha256(msgspec.json.encode([values, images])).digest()


class StateSchema(Struct, frozen=True, omit_defaults=True):
    fields: list[StateField]
    # Fields that hold the same thing for two records, by index.
    pairs: list[tuple[int, int]] = []
    # The usual numbers of images.
    images: tuple[int, ...] = (0,)
    # Whether the text is the whole state as a language model reads it, with any other fields.
    is_whole: bool = False

    @property
    def has_text(self) -> bool:
        return any(field.type == "text" for field in self.fields)

    def read(self, state: Text, images: int = 0) -> Reading:
        plain = as_plain(state)
        cells = [field.read(cell_at(plain, field.path)) for field in self.fields]
        texts = (
            value
            for field, (_, value) in zip(self.fields, cells, strict=True)
            if field.type == "text"
        )
        text = render(state) if self.is_whole else "\n".join(filter(None, texts))
        return Reading([it[0] for it in cells], [it[1] for it in cells], text, images)

    def admits(self, reading: Reading) -> bool:
        return reading.images in self.images and all(
            found in field.usual
            and (field.type != "number" or found != "number" or field.low <= value <= field.high)
            for field, found, value in zip(self.fields, reading.found, reading.values, strict=True)
        )


def as_plain(state: Any) -> Any:
    """With ordinary numbers. A record that a table holds as a cell of JSON is that record."""
    if not isinstance(state, str):
        with suppress(msgspec.DecodeError):  # for a number that no float holds
            return msgspec.json.decode(msgspec.json.encode(state))
    elif state.lstrip().startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(state)
    return state


def cell_at(value: Any, path: FieldPath) -> Any:
    for key in path:
        if isinstance(key, int):
            value = value[key] if isinstance(value, list) and key < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def container_of(cell: Any) -> Found | None:
    return "object" if isinstance(cell, dict) else "list" if isinstance(cell, list) else None


def as_text(cell: Any) -> str:
    return "" if cell in ([], {}) else render(cell).strip()


def as_category(cell: Any) -> str:
    number = to_number(cell)
    return " ".join(as_text(cell).split()).casefold() if number is None else repr(number)


def hash_of(text: str) -> int:
    return zlib.crc32(text.encode())


def to_number(cell: Any, decimal_comma: bool = False) -> float | None:
    if isinstance(cell, str):
        if len(cell) > MAX_VALUE_CHARACTERS or not NUMBERS[decimal_comma].fullmatch(
            cell := UNITS.sub("", cell)
        ):
            return None
        cell = cell.replace(".", "").replace(",", ".") if decimal_comma else cell.replace(",", "")
    with suppress(TypeError, ValueError, OverflowError):
        # Larger ones would overflow when they are compared or scaled.
        if not isinstance(cell, bool) and abs(number := float(cell)) < 1e100:
            return number
    return None


def to_days(text: str, day_first: bool = False) -> float | None:
    """Since 1970, on the clock that the text is written in."""
    if len(text) > MAX_VALUE_CHARACTERS or not DATE.match(text):
        return None
    try:
        if text[:4].isdigit() and text[4] == "-" and text[7:8] == "-":
            with suppress(ValueError):
                return _days(datetime.datetime.fromisoformat(text))
        is_day_first = day_first and not text[:4].isdigit()
        return _days(parser.parse(text, default=EPOCH, ignoretz=True, dayfirst=is_day_first))
    except (ValueError, OverflowError):
        return None


def _days(time: datetime.datetime) -> float:
    return (time.replace(tzinfo=None) - EPOCH) / datetime.timedelta(days=1)
