"""A class as the fields of an extraction."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Generic, TypeVar

from msgspec import structs

from systemone.protocol import fields
from systemone.protocol.fields import Extraction, Field
from systemone.sdk.pdf.results import Pages, pages_of
from systemone.sdk.replies import check_answers
from systemone.sdk.typed.classes import Attribute, ClassSchema, validation_failed

T = TypeVar("T")

SUPPORTED = (
    "an extraction takes str, int, float, Decimal, date, time, datetime, timedelta, "
    "or a list of str, numbers or dates"
)


@dataclass(frozen=True)
class Scalar:
    """A Python type's field, the other fields that may fill it, and the conversion of a value."""

    default: Field
    convert: Callable[[Any], Any]
    others: tuple[type, ...] = ()


NUMBERS = (fields.DurationField, fields.EstimateField, fields.ForecastField)
SCALARS: dict[Any, Scalar] = {
    str: Scalar(fields.TextField(), str, (fields.DateField, fields.TimeField)),
    int: Scalar(fields.NumberField(integer=True), round, NUMBERS),
    float: Scalar(fields.NumberField(), float, NUMBERS),
    Decimal: Scalar(fields.NumberField(), lambda number: Decimal(str(number)), NUMBERS),
    datetime.date: Scalar(fields.DateField(), datetime.date.fromisoformat, NUMBERS[1:]),
    datetime.time: Scalar(fields.TimeField(), datetime.time.fromisoformat),
    datetime.datetime: Scalar(fields.DatetimeField(), datetime.datetime.fromisoformat),
    datetime.timedelta: Scalar(fields.DurationField(), lambda s: datetime.timedelta(seconds=s)),
}


@dataclass(frozen=True)
class TypedExtraction(Generic[T]):
    """`probabilities` has the probability of each attribute's value, or of its having none."""

    value: T
    probabilities: dict[str, float]
    response: Extraction = field(repr=False)

    @property
    def pages(self) -> Pages:
        """For a PDF, the page of each value."""
        return pages_of(self.response)


class TypedFields(Generic[T]):
    def __init__(self, cls: type[T]) -> None:
        self.schema = ClassSchema(cls)
        self.specs = {it.path: _field(it) for it in self.schema.attributes}

    def read(self, response: Extraction) -> TypedExtraction[T]:
        check_answers(self.specs, response)
        values, probabilities = {}, {}
        for attribute in self.schema.attributes:
            answer = response.answers[attribute.path]
            values[attribute.path] = _convert(attribute, answer.value)
            if (probability := _probability(answer)) is not None:
                probabilities[attribute.path] = probability
        return TypedExtraction(self.schema.build(values), probabilities, response)


def fields_for(cls: type) -> dict[str, Field]:
    """The fields that `extract` asks for this class."""
    return TypedFields(cls).specs


def _field(attribute: Attribute) -> Field:
    given = attribute.marker(Field)
    if (scalar := SCALARS.get(attribute.kind)) is None:
        raise attribute.unsupported(SUPPORTED)
    spec: Any = scalar.default
    if attribute.collection and not isinstance(given, fields.ForecastField):
        items: Any = fields.item_type(spec)
        if items not in ("text", "number", "date"):
            raise attribute.unsupported(SUPPORTED)
        spec = fields.ListField(items=items, decimals=0 if attribute.kind is int else None)
    if given and not _fits(attribute, given, spec, scalar):
        raise attribute.unsupported(f"this {type(given).__name__} cannot fill that")
    spec = given or spec
    if attribute.kind is datetime.timedelta:
        spec = structs.replace(spec, unit="seconds")
    result: Field = structs.replace(spec, instructions=spec.instructions or attribute.description)
    return result


def _fits(attribute: Attribute, given: Field, default: Field, scalar: Scalar) -> bool:
    if isinstance(default, fields.ListField):
        return isinstance(given, fields.ListField) and given.items == default.items
    if isinstance(given, fields.EstimateField) and (
        isinstance(given.min, str) != (attribute.kind is datetime.date)
        or isinstance(given, fields.ForecastField) != bool(attribute.collection)
    ):
        return False
    return type(given) in (type(default), *scalar.others)


def _convert(attribute: Attribute, value: Any) -> Any:
    convert = SCALARS[attribute.kind].convert
    try:
        if value is None:
            return None
        return attribute.collection(map(convert, value)) if attribute.collection else convert(value)
    except (OverflowError, ValueError) as error:
        raise validation_failed(attribute.place, str(error), {attribute.path: value}) from error


def _probability(answer: Any) -> float | None:
    """None for an estimate, which is a distribution."""
    if isinstance(answer, fields.EstimateValue | fields.ForecastValue):
        return None
    p_null = getattr(answer, "p_null", 0.0)
    return float(p_null if answer.value is None else answer.confidence * (1 - p_null))
