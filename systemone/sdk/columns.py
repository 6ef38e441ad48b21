"""Which parts of an answer become a table's columns, in `batch` and in a DataFrame."""

from collections.abc import Iterator
from typing import Any

from systemone.protocol import fields
from systemone.protocol.schema import Choice, Noul, Question


def of_question(question: Question, probabilities: bool) -> Iterator[tuple[list[str], type]]:
    if isinstance(question, Noul):
        yield ["noul"], float
        return
    is_choice = isinstance(question, Choice)
    yield (["choice"], str) if is_choice else (["score"], float)
    yield ["confidence"], float
    if probabilities:
        for option in question.criteria if is_choice else range(len(question.criteria)):
            yield ["probabilities", str(option)], float


def of_field(field: fields.Field) -> dict[str, type]:
    """A list is written as JSON."""
    if isinstance(field, fields.EstimateField):
        is_number = type(field) is fields.EstimateField and not isinstance(field.min, str)
        return dict.fromkeys(["value", "p10", "p90"], float if is_number else str)
    if isinstance(field, Noul):
        return {"value": bool, "noul": float}
    if isinstance(field, fields.ListField | Choice):
        return {"value": str, "confidence": float}
    is_number = isinstance(field, fields.NumberField | fields.DurationField)
    zone = {"time_zone": str} if isinstance(field, fields.TimeField | fields.DatetimeField) else {}
    return {"value": float if is_number else str, **zone, "confidence": float, "p_null": float}


def follow(value: Any, path: list[str]) -> Any:
    """The part of the answers that a column holds, or None."""
    for key in path:
        value = None if value is None else value.get(key)
    return value
