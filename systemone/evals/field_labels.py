"""Reads the right value of a field from a cell, in a form that an extracted value can equal."""

import datetime
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec
from dateutil import parser

from systemone.evals.labels import LabelError
from systemone.protocol import fields
from systemone.tables.cells import is_empty, normalize, to_text

# One to three digits and a comma before three more: a thousand and more, or a fraction.
EITHER_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
GROUPED = re.compile(r"[+-]?\d{1,3}(,\d{3})+(\.\d+)?")
GROUPED_BY_POINTS = re.compile(r"[+-]?\d{1,3}(\.\d{3})+,\d+")
DECIMAL_COMMA = re.compile(r"\d,\d\d?(?![\d,])")
EITHER_POINT = re.compile(r"(?<![\d.,])[1-9]\d{0,2}\.\d{3}(?![\d.,])")
# After a sign, or between groups of three digits.
SPARE_BLANK = re.compile(r"(?<=[+-])\s+|(?<=\d)\s(?=\d{3}(?!\d))")
FORMS = {"date": "%Y-%m-%d", "time": "%H:%M:%S", "datetime": "%Y-%m-%dT%H:%M:%S"}
EXAMPLE = datetime.datetime(2024, 3, 15, 14, 30)


def field_label_parser(field: fields.Field, column: Iterable[Any]) -> Callable[[Any], Any]:
    """Where other labels in the `column` have a decimal comma, `1.500` may well be 1500."""
    is_amount = (
        not isinstance(field.min, str)
        if isinstance(field, fields.EstimateField)
        else fields.item_type(field) in ("number", "duration")
    )
    has_commas = is_amount and any(DECIMAL_COMMA.search(_free_text(cell)) for cell in column)

    def read(cell: Any) -> Any:
        if has_commas and EITHER_POINT.search(_free_text(cell)):
            raise LabelError(
                "could be in thousands, as other labels have a decimal comma; "
                "write them all as 1234.5"
            )
        return canonical_value(field, cell)

    return read


def _free_text(cell: Any) -> str:
    """Its text, unless it is stored as a number or as JSON, which leave no doubt."""
    return cell if isinstance(cell, str) and not cell.lstrip().startswith("[") else ""


def canonical_value(field: fields.Field, value: Any) -> Any:
    """Takes a label or an answer's `value`. None is null; a list's order does not count."""
    if isinstance(field, fields.EstimateField):
        return _points(field, value)
    read = _reader(fields.item_type(field))
    is_null = is_empty(value) or normalize(value) == "null"
    if isinstance(field, fields.ListField):
        if field.items == "number" and re.fullmatch(r"\d+(,\d+)+", _free_text(value).strip()):
            raise LabelError("could be one number or several; write 1234.5, or 1; 2")
        return None if is_null else sorted(map(read, _items(value))) or None
    return None if is_null else read(value)


def _points(field: fields.EstimateField, value: Any) -> list[float]:
    """One for an estimate, and one for each step of a forecast. A date is counted in days."""
    steps = field.horizon if isinstance(field, fields.ForecastField) else 1
    if len(items := _items(value)) != steps:
        raise LabelError(f"has {len(items)} values, not {steps}; separate them with semicolons")
    if isinstance(field.min, str):
        return [datetime.date.fromisoformat(_timestamp("date", item)).toordinal() for item in items]
    return list(map(_number, items))


def _reader(kind: str) -> Callable[[Any], Any]:
    if kind == "text":
        return lambda value: normalize(value).removeprefix("'")
    return (lambda value: _timestamp(kind, value)) if kind in FORMS else _number


def _items(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if (text := to_text(value).strip()).startswith("["):
        try:
            return msgspec.json.decode(text, type=list[str | int | float])
        except msgspec.DecodeError as error:
            raise LabelError('is not a JSON array; write ["a", "b"], or a; b') from error
    return [item for item in re.split("[;\n]", text) if item.strip()]


def _number(value: Any) -> float:
    text = unicodedata.normalize("NFKC", to_text(value)).replace("\u2212", "-")
    text = SPARE_BLANK.sub("", text.strip())
    if EITHER_COMMA.fullmatch(text):
        either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise LabelError(f"could be {either}; write one of those")
    if GROUPED.fullmatch(text):
        text = text.replace(",", "")
    elif GROUPED_BY_POINTS.fullmatch(text):
        text = text.replace(".", "")
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            # A converted unit may differ in its last digits; an order's number may not.
            return number if number.is_integer() else float(f"{number:.12g}")
    raise LabelError("is not a number; write it as 1234.5, with no unit")


def _timestamp(kind: str, value: Any) -> str:
    """Parsed in each order and with two defaults, so that nothing in it is a guess."""
    text, form = to_text(value).strip(), FORMS[kind]
    orders = [(False, False)] if re.match(r"\d{4}\D", text) else [(False, False), (True, False)]
    if re.match(r"\d\d-\d\d-\d\d\b", text):  # an ISO date may have lost its century
        orders.append((False, True))
    try:
        with warnings.catch_warnings(action="ignore"):  # about names of time zones
            parsed = {
                parser.parse(text, default=default, dayfirst=day, yearfirst=year).strftime(form)
                for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))
                for day, year in orders
            }
    except (ValueError, OverflowError):
        parsed = set()
    # Bare digits parse as a day, which leaves the default's midnight.
    if len(parsed) != 1 or (kind == "time" and not re.search(r"(?i):|\d\s*[ap]\.?m", text)):
        raise LabelError(f"is not one certain {kind}; write it as {EXAMPLE.strftime(form)}")
    return parsed.pop()
