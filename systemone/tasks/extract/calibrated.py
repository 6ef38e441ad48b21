"""Applies the loaded calibrations to a request's raw values."""

from collections.abc import Mapping

from msgspec.structs import replace

from systemone.heads.field_calibration import Calibratable, FieldHead, field_content
from systemone.heads.store import ModelHeads
from systemone.protocol.fields import Field, NullableValue, Value

MAX_NEIGHBOUR_CHARS = 40


def with_neighbours(value: Value, state: str) -> Value:
    """A client that fits or applies a calibration gets these too, as it may not have the text."""
    if not isinstance(value, NullableValue) or value.span is None:
        return value
    start, end = value.span
    before = state[max(start - MAX_NEIGHBOUR_CHARS, 0) : start].split() or [""]
    after = state[end : end + MAX_NEIGHBOUR_CHARS].split() or [""]
    return replace(value, neighbours=(before[-1], after[0]))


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
