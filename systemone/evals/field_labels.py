"""Reads the right value of a field from a cell, in a form that an extracted value can equal."""

import datetime
import math
import re
import unicodedata
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from dateutil import parser

from systemone import fields
from systemone.evals.labels import BadLabel
from systemone.evals.tables.cells import fold, is_empty, text_of

# One to three digits and a comma before three more: a thousand and more, or a fraction.
EITHER_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
GROUPED = re.compile(r"[+-]?\d{1,3}(,\d{3})+(\.\d+)?")
GROUPED_BY_POINTS = re.compile(r"[+-]?\d{1,3}(\.\d{3})+,\d+")
FORMS = {"date": "%Y-%m-%d", "time": "%H:%M:%S", "datetime": "%Y-%m-%dT%H:%M:%S"}
EXAMPLE = datetime.datetime(2024, 3, 15, 14, 30)


def comparable(field: fields.Field, value: Any) -> Any:
    """Takes a label or an answer's `value`. None is null; a list's order does not count."""
    if isinstance(field, fields.EstimateField):
        return _points(field, value)
    read = _reader(fields.item_type(field))
    is_null = is_empty(value) or fold(value) == "null"
    if isinstance(field, fields.ListField):
        return None if is_null else sorted(map(read, _items(value))) or None
    return None if is_null else read(value)


def _points(field: fields.EstimateField, value: Any) -> list[float]:
    """One for an estimate, and one for each step of a forecast. A date is counted in days."""
    steps = field.horizon if isinstance(field, fields.ForecastField) else 1
    if len(items := _items(value)) != steps:
        raise BadLabel(f"has {len(items)} values, not {steps}; separate them with semicolons")
    if isinstance(field.min, str):
        return [datetime.date.fromisoformat(_moment("date", item)).toordinal() for item in items]
    return list(map(_number, items))


def _reader(kind: str) -> Callable[[Any], Any]:
    if kind == "text":
        return lambda value: fold(value).removeprefix("'")
    return (lambda value: _moment(kind, value)) if kind in FORMS else _number


def _items(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if (text := text_of(value).strip()).startswith("["):
        try:
            return msgspec.json.decode(text, type=list[str | float])
        except msgspec.DecodeError as error:
            raise BadLabel('is not a JSON array; write ["a", "b"], or a; b') from error
    return [item for item in re.split("[;\n]", text) if item.strip()]


def _number(value: Any) -> float:
    text = "".join(unicodedata.normalize("NFKC", text_of(value)).replace("\u2212", "-").split())
    if EITHER_COMMA.fullmatch(text):
        either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise BadLabel(f"could be {either}; write one of those")
    if GROUPED.fullmatch(text):
        text = text.replace(",", "")
    elif GROUPED_BY_POINTS.fullmatch(text):
        text = text.replace(".", "")
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return float(f"{number:.12g}")
    raise BadLabel("is not a number; write it as 1234.5, with no unit")


def _moment(kind: str, value: Any) -> str:
    """Parsed in each order and with two defaults, so that nothing in it is a guess."""
    text, form = text_of(value).strip(), FORMS[kind]
    year_first = re.match(r"\d{4}\D", text)
    try:
        with warnings.catch_warnings(action="ignore"):  # about names of time zones
            readings = {
                parser.parse(text, default=default, dayfirst=day_first).strftime(form)
                for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))
                for day_first in ((False,) if year_first else (False, True))
            }
    except (ValueError, OverflowError):
        readings = set()
    # Bare digits parse as a day, which leaves the default's midnight.
    if len(readings) != 1 or (kind == "time" and not re.search(r"(?i):|\d\s*[ap]\.?m", text)):
        raise BadLabel(f"is not one certain {kind}; write it as {EXAMPLE.strftime(form)}")
    return readings.pop()
