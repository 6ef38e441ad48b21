"""Converts a field's label, or its extracted value, to a canonical form for comparing the two."""

import datetime
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import msgspec

from systemone.fit.evals.date_labels import FORMS, DateParser
from systemone.fit.evals.labels import MISSING, UNLABELLED, LabelError, LabelParser
from systemone.fit.evals.number_labels import NumberParser, canonical_number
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


def _number(parse: NumberParser, value: Any) -> float:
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
