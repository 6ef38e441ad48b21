"""The columns that a batch adds to a table, and their values for a row."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from systemone.batch.job import RequestTemplate
from systemone.batch.records import Record
from systemone.protocol import fields
from systemone.protocol.schema import Choice, Noul, Question


class Column(Struct):
    name: str
    kind: type
    read: Callable[[Record], Any]


def added_columns(
    template: RequestTemplate,
    example: Record | None,
    *,
    nested: bool,
    probabilities: bool,
    diagnostics: bool,
) -> Iterator[Column]:
    """`example` is an answered row, which shows which questions have a threshold."""
    thresholds = example.accept if example else {}
    if nested:
        yield Column("answers", dict, lambda record: record.answers)
        if thresholds:
            yield Column("accept", dict, lambda record: record.accept or None)
    else:
        for name, question in template.questions.items():
            for path, kind in _of_question(question, probabilities):
                yield Column(".".join([name, *path]), kind, partial(_follow, [name, *path]))
            if name in thresholds:
                yield Column(f"{name}.accept", bool, partial(_accept, name))
        for name, field in template.fields.items():
            for key, kind in _of_field(field).items():
                yield Column(f"{name}.{key}", kind, partial(_follow, [name, key]))
    if diagnostics:
        yield Column("model", str, lambda r: r.identity and r.identity.model)
        yield Column("fingerprint", str, lambda r: r.identity and r.identity.fingerprint)
        yield Column("latency_ms", float, lambda record: record.latency_ms)
    yield Column("error", str, lambda record: record.error)


def _of_question(question: Question, probabilities: bool) -> Iterator[tuple[list[str], type]]:
    if isinstance(question, Noul):
        yield ["noul"], float
        return
    is_choice = isinstance(question, Choice)
    yield (["choice"], str) if is_choice else (["score"], float)
    yield ["confidence"], float
    if probabilities:
        for option in question.criteria if is_choice else range(len(question.criteria)):
            yield ["probabilities", str(option)], float


def _of_field(field: fields.Field) -> dict[str, type]:
    """A list is written as JSON."""
    if isinstance(field, fields.EstimateField):
        is_number = type(field) is fields.EstimateField and not isinstance(field.min, str)
        return dict.fromkeys(["value", "p10", "p90"], float if is_number else str)
    if isinstance(field, fields.ListField):
        return {"value": str, "confidence": float}
    is_number = isinstance(field, fields.NumberField | fields.DurationField)
    return {"value": float if is_number else str, "confidence": float, "p_null": float}


def _follow(path: list[str], record: Record) -> Any:
    value: Any = record.answers
    for key in path:
        value = None if value is None else value.get(key)
    return value


def _accept(name: str, record: Record) -> bool | None:
    return record.accept.get(name)
