"""Converts a field's label, or its extracted value, to a canonical form for comparing the two."""

import datetime
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import msgspec
from dateutil import parser

from systemone.fit.evals.labels import MISSING, UNLABELLED, LabelError, LabelParser
from systemone.inputs.tables.cells import FormattedNumber, is_empty, normalize, to_text
from systemone.protocol import fields
from systemone.protocol.errors import shorten
from systemone.protocol.schema import Choice, Noul

Parser: TypeAlias = Callable[[Any], Any]

# Other words for a missing value, such as `NA` or `none`, can be the value of a text field.
NULL_TEXT = ("null", "n/a", "#n/a")
NULL_VALUE = (*MISSING, "none", "-", "\u2013", "\u2014")


def field_label_parser(field: fields.Field, column: Iterable[Any]) -> Parser:
    """`column` has all the labels, which together show the date order and decimal separator."""
    if fields.record_fields(field):
        return _record_parser(fields.record_fields(field), column)
    texts = (item for cell in column if _is_free_text(cell) for item in _items(cell))
    return partial(_canonical, field, _item_parser(_item_type(field), texts))


def canonical_value(field: fields.Field, value: Any) -> Any:
    """For an answer's `value`. None is null, and a list's order does not count."""
    return field_label_parser(field, ())(value)


def _record_parser(columns: dict[str, fields.RecordField], cells: Iterable[Any]) -> Parser:
    """A record becomes a tuple of its canonical values. A key that it lacks is null."""
    labelled: list[dict[str, Any]] = []
    for cell in cells:
        with suppress(LabelError):  # it is reported with its row
            labelled += _records(cell)
    parsers: dict[str, Parser] = {
        name: LabelParser(field)
        if isinstance(field, Choice | Noul)
        else field_label_parser(field, [record.get(name) for record in labelled])
        for name, field in columns.items()
    }

    def parse_record(record: dict[str, Any]) -> tuple[Any, ...]:
        for key in record.keys() - columns.keys():
            raise LabelError(f"has the key `{shorten(key)}`; use only `{'`, `'.join(columns)}`")
        values = (parse(record.get(name)) for name, parse in parsers.items())
        return tuple(None if value is UNLABELLED else value for value in values)

    return lambda cell: sorted(map(parse_record, _records(cell)), key=repr) or None


def _records(cell: Any) -> list[dict[str, Any]]:
    if is_empty(cell) or normalize(cell) in NULL_VALUE:
        return []
    try:
        return msgspec.json.decode(to_text(cell), type=list[dict[str, Any]])
    except msgspec.DecodeError as error:
        raise LabelError('is not a JSON array of objects; write [{"name": "Tea"}]') from error


def _canonical(field: fields.Field, parse: Parser, value: Any) -> Any:
    null_words = NULL_TEXT if _item_type(field) == "text" else NULL_VALUE
    is_null = is_empty(value) or normalize(value).removeprefix("'") in null_words
    if isinstance(field, fields.EstimateField):
        return UNLABELLED if is_null else _points(field, parse, value)
    if is_null:
        return None
    if not isinstance(field, fields.ListField):
        return parse(value)
    has_commas = isinstance(value, str) and re.fullmatch(r"\d+(,\d+)+", value.strip())
    if has_commas and field.items == "number":
        raise LabelError("could be one number or several; write 1234.5, or 1; 2")
    return sorted(map(parse, _items(value))) or None


def _points(field: fields.EstimateField, parse: Parser, value: Any) -> list[float]:
    """One for an estimate, and one for each step of a forecast. A date is counted in days."""
    steps = field.horizon if isinstance(field, fields.ForecastField) else 1
    if len(items := _items(value)) != steps:
        raise LabelError(f"has {len(items)} values, not {steps}; separate them with semicolons")
    if isinstance(field.min, str):
        return [datetime.date.fromisoformat(parse(item)).toordinal() for item in items]
    return list(map(parse, items))


def _item_type(field: fields.Field) -> str:
    if isinstance(field, fields.EstimateField):
        return "date" if isinstance(field.min, str) else "number"
    return fields.item_type(field)


def _item_parser(kind: str, column: Iterable[str]) -> Parser:
    if kind == "text":
        return lambda value: normalize(value).removeprefix("'")
    if kind in FORMS:
        parse_date = DateParser(kind, column)
        return lambda value: parse_date(to_text(value))
    return partial(_number, NumberParser(column))


def _number(parse: "NumberParser", value: Any) -> float:
    if isinstance(value, FormattedNumber):
        value = value.value
    if not isinstance(value, str):  # a stored number has no separator to interpret
        with suppress(ValueError):
            return canonical_number(float(to_text(value)))
    return parse(to_text(value))


def _is_free_text(cell: Any) -> bool:
    """A stored number or a JSON array is unambiguous, and says nothing about the other cells."""
    return isinstance(cell, str) and not cell.lstrip().startswith("[")


def _items(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if not isinstance(value, str):
        return [value]
    if _is_free_text(value):
        return [item for item in re.split("[;\n]", value) if item.strip()]
    try:
        return msgspec.json.decode(value, type=list[str | int | float])
    except msgspec.DecodeError as error:
        raise LabelError('is not a JSON array; write ["a", "b"], or a; b') from error


FORMS = {"date": "%Y-%m-%d", "time": "%H:%M:%S", "datetime": "%Y-%m-%dT%H:%M:%S"}
EXAMPLE = datetime.datetime(2024, 3, 15, 14, 30)
# Two defaults that differ in every part reveal a part that the label leaves out.
DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))
# An ISO date that has lost its century.
SHORT_ISO = re.compile(r"\d\d-\d\d-\d\d\b")
YEAR_LAST = re.compile(r"(?<![\d./:-])(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?!\d)")


class DateParser:
    """A label such as `15.03.2026` shows that its column puts the day first."""

    def __init__(self, kind: str, column: Iterable[str] = ()) -> None:
        self._kind = kind
        day_first = set()
        for text in column:
            if (match := YEAR_LAST.search(text)) and not SHORT_ISO.match(match[0]):
                first, second = int(match[1]), int(match[3])
                if (first > 12) != (second > 12):
                    day_first.add(first > 12)
        self._day_first = day_first or {True, False}

    def __call__(self, label: str) -> str:
        text, form = label.strip(), FORMS[self._kind]
        is_iso = re.match(r"\d{4}\D|\d{8}", text)
        orders = [(day_first, False) for day_first in ([False] if is_iso else self._day_first)]
        if SHORT_ISO.match(text):
            orders.append((False, True))
        try:
            with warnings.catch_warnings(action="ignore"):  # about names of time zones
                parsed = {
                    parser.parse(text, default=default, dayfirst=day, yearfirst=year).strftime(form)
                    for default in DEFAULTS
                    for day, year in orders
                }
        except (ValueError, OverflowError):
            parsed = set()
        # Bare digits parse as a day, which leaves the default's midnight.
        lacks_time = self._kind == "time" and not re.search(r"(?i):|\d\s*[ap]\.?m", text)
        if len(parsed) != 1 or lacks_time:
            example = EXAMPLE.strftime(form)
            raise LabelError(f"is not an unambiguous {self._kind}; write it as {example}")
        return parsed.pop()


# These could have a decimal separator or a thousands separator.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
GROUPED_BY_COMMAS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?")
GROUPED_BY_POINTS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
# After a sign, or between groups of three digits.
SPACING = re.compile(r"(?<=[+-])\s+|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
CURRENCY = re.compile(
    r"(?i)(?:us|ca?|au?|nz|hk|r|s)?[$\u00a2-\u00a5\u20a0-\u20c0]"
    r"|(?<![a-z])(?:usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|brl|kr|rs|zł)(?![a-z])\.?"
)


class NumberParser:
    """The other labels of a column settle whether `12,000` is twelve or twelve thousand."""

    def __init__(self, column: Iterable[str] = ()) -> None:
        # The separators that the column shows beyond doubt to be decimal, and to group thousands.
        self._decimal: set[str] = set()
        self._grouping: set[str] = set()
        for text in map(_bare, column):
            if AMBIGUOUS.fullmatch(text):
                continue
            if grouping := _grouping(text):
                self._grouping.add(grouping)
                self._decimal.add("," if grouping == "." else ".")
            elif match := re.fullmatch(r"[+-]?\d*([.,])\d+", text):
                self._decimal.add(match[1])

    def __call__(self, label: str) -> float:
        text = _bare(label)
        match = AMBIGUOUS.fullmatch(text)
        if grouping := self._resolve(label, text, match[1]) if match else _grouping(text):
            text = text.replace(grouping, "")
        with suppress(ValueError):
            return canonical_number(float(text.replace(",", ".")))
        raise LabelError("is not a number; write it as 1234.5, with no unit")

    def _resolve(self, label: str, text: str, separator: str) -> str:
        """Returns `separator` if it groups thousands, and an empty string if it is decimal."""
        decimal = self._decimal or ({"."} if re.search("[$£]", label) else set())
        if separator == ",":
            if len(decimal) == 1:
                return "" if "," in decimal else ","
            either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            raise LabelError(f"could be {either}; write one of those")
        if "," not in decimal:
            return ""
        if decimal == {","} and "." in self._grouping:
            return "."
        raise LabelError(
            "could be in thousands, as other labels have a decimal comma; write them all as 1234.5"
        )


def canonical_number(number: float) -> float:
    if not math.isfinite(number):
        raise LabelError("is not a finite number")
    # A converted unit may differ in its last digits; an order's number may not.
    return number if number.is_integer() else float(f"{number:.12g}")


def _bare(label: str) -> str:
    """Only the sign, digits and separators: no currency, percent sign or accountant's brackets."""
    text = unicodedata.normalize("NFKC", label).replace("\u2212", "-").replace("\u2013", "-")
    # `batch` guards a cell that begins with a minus sign with an apostrophe.
    text = CURRENCY.sub("", text).strip().removeprefix("'").removesuffix("%").strip()
    if negative := re.fullmatch(r"\((.*)\)|(.*\d)\s*-", text):
        text = "-" + (negative[1] or negative[2] or "").strip()
    return SPACING.sub("", text)


def _grouping(text: str) -> str:
    if GROUPED_BY_COMMAS.fullmatch(text):
        return ","
    return "." if GROUPED_BY_POINTS.fullmatch(text) else ""
