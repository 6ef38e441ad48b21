"""A class as the fields of an extraction."""

import datetime
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from msgspec import structs

from systemone.protocol import fields
from systemone.protocol.fields import Extraction, Field
from systemone.protocol.schema import Question, Score, Text
from systemone.sdk.pdf import Pages, pages_of
from systemone.sdk.replies import check_answers
from systemone.sdk.typed.classes import Attribute, ClassSchema, is_schema, validation_failed
from systemone.sdk.typed.questions import AttributeQuestions, probability_of_value, tell_apart
from systemone.tasks.extract.wording import field_question

T = TypeVar("T")

SUPPORTED = (
    "an extraction takes str, int, float, Decimal, date, time, datetime, timedelta, bool, an "
    "Enum, a Literal or a class, or a list of str, numbers, dates, an Enum, a Literal or a class"
)

# Takes an extraction's or a record's answers, and gives an attribute's value and its probability.
Reader: TypeAlias = Callable[[Mapping[str, Any]], tuple[Any, float | None]]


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
    def __init__(self, cls: type[T], *, is_record: bool = False) -> None:
        self.schema = ClassSchema(cls)
        self._readers: dict[str, Reader] = {}
        specs: list[tuple[Attribute, dict[str, Any]]] = []
        for attribute in self.schema.attributes:
            own: dict[str, Any] = {}
            specs.append((attribute, own))
            if is_record and attribute.collection:
                raise attribute.unsupported("the class of a list's items cannot have a list itself")
            if attribute.is_question:
                self._readers[attribute.path] = self._add_questions(attribute, own)
            elif is_schema(attribute.kind):
                self._readers[attribute.path] = self._add_records(attribute, own)
            else:
                own[attribute.path] = _field(attribute)
                self._readers[attribute.path] = partial(_read_scalar, attribute)
        self.specs = tell_apart(specs, _question_of)

    def read(self, response: Extraction) -> TypedExtraction[T]:
        check_answers(self.specs, response)
        return TypedExtraction(*self._build(response.answers), response)

    def _build(self, answers: Mapping[str, Any]) -> tuple[T, dict[str, float]]:
        read = {path: reader(answers) for path, reader in self._readers.items()}
        value = self.schema.build({path: value for path, (value, _) in read.items()})
        return value, {path: p for path, (_, p) in read.items() if p is not None}

    def _add_questions(self, attribute: Attribute, specs: dict[str, Any]) -> Reader:
        if attribute.marker(Score):
            raise attribute.unsupported("an extraction takes no Score; use `decide`")
        questions = AttributeQuestions(attribute)
        # A label may have characters that a field's name may not.
        names = {
            id: id if re.fullmatch(fields.NAME_PATTERN, id) else f"{attribute.path}.{index}"
            for index, id in enumerate(questions.specs)
        }
        specs |= {names[id]: spec for id, spec in questions.specs.items()}

        def read(answers: Mapping[str, Any]) -> tuple[Any, float]:
            value, probabilities = questions.read({id: answers[it] for id, it in names.items()})
            return value, probability_of_value(attribute, probabilities)

        return read

    def _add_records(self, attribute: Attribute, specs: dict[str, Any]) -> Reader:
        if given := attribute.marker(Field):
            raise attribute.unsupported(f"this {type(given).__name__} cannot fill that")
        item: TypedFields[Any] = TypedFields(attribute.kind, is_record=True)
        spec = fields.ListField(instructions=attribute.description, items=item.specs)
        specs[attribute.path] = spec

        def read(answers: Mapping[str, Any]) -> tuple[Any, float]:
            assert attribute.collection, "a class outside a list has been flattened"
            answer = answers[attribute.path]
            instances = (item._build(record)[0] for record in answer.records or ())
            return attribute.collection(instances), answer.confidence

        return read


def fields_for(cls: type) -> dict[str, Field]:
    """The fields that `extract` asks for this class."""
    return TypedFields(cls).specs


def _question_of(name: str, spec: Any) -> Text | None:
    """Only the question about a value may have the field's name in it."""
    return spec.instructions if isinstance(spec, Question) else field_question(name, spec)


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


def _read_scalar(attribute: Attribute, answers: Mapping[str, Any]) -> tuple[Any, float | None]:
    answer = answers[attribute.path]
    return _convert(attribute, answer.value), _probability(answer)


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
