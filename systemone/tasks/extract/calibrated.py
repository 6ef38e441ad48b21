"""Applies the loaded calibrations to a request's raw values."""

from collections.abc import Mapping

from msgspec.structs import replace

from systemone.heads.base import Head
from systemone.heads.field_calibration import Calibratable, FieldHead, field_content
from systemone.heads.store import ModelHeads
from systemone.protocol.fields import Field, NullableValue, Value
from systemone.protocol.schema import Choice, Noul

MAX_NEIGHBOUR_CHARS = 40


def with_neighbours(value: Value, state: str) -> Value:
    """A client that fits or applies a calibration gets these too, as it may not have the text."""
    if not isinstance(value, NullableValue) or value.span is None:
        return value
    start, end = value.span
    before = state[max(start - MAX_NEIGHBOUR_CHARS, 0) : start].split() or [""]
    after = state[end : end + MAX_NEIGHBOUR_CHARS].split() or [""]
    return replace(value, neighbours=(before[-1], after[0]))


def field_heads(
    fields: Mapping[str, Field], locale: str | None, heads: ModelHeads
) -> dict[str, Head]:
    found = {
        name: heads.find(it)
        if isinstance(it, Choice | Noul)
        else heads.calibrated.find(field_content(name, it, locale))
        for name, it in fields.items()
        if heads
    }
    return {name: head for name, head in found.items() if head}


def with_scope(values: dict[str, Value], in_scope: Mapping[str, bool]) -> dict[str, Value]:
    return values | {
        name: replace(values[name], accept=False, reason="out_of_scope")
        for name, inside in in_scope.items()
        if not inside and getattr(values[name], "reason", "not_certified") != "not_certified"
    }


def calibrate_values(
    values: Mapping[str, Value], fields: Mapping[str, Field], locale: str | None, heads: ModelHeads
) -> dict[str, Value]:
    """In the order of `fields`. A value loses its `neighbours`, calibrated or not."""
    calibrated = {}
    for name, field in fields.items():
        value = values[name]
        if isinstance(value, Calibratable):
            head = heads.calibrated.find(field_content(name, field, locale))
            if isinstance(head, FieldHead):
                value = head.calibrate(field, value)
        if isinstance(value, NullableValue):
            value = replace(value, neighbours=None)
        calibrated[name] = value
    return calibrated
