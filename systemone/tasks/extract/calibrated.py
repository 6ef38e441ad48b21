"""Applies the loaded calibrations to a request's raw values."""

from collections.abc import Mapping

from systemone.heads.calibration.field_features import Calibratable
from systemone.heads.calibration.field_head import FieldHead, field_content
from systemone.heads.table import HeadTable
from systemone.protocol.fields import Field, Value


def calibrate_values(
    values: Mapping[str, Value], fields: Mapping[str, Field], locale: str | None, heads: HeadTable
) -> dict[str, Value]:
    """In the order of `fields`. A value stays as it is if its field has no calibration."""
    calibrated = {}
    for name, field in fields.items():
        calibrated[name] = value = values[name]
        if isinstance(value, Calibratable):
            head = heads.find_content(field_content(name, field, locale))
            if isinstance(head, FieldHead):
                calibrated[name] = head.calibrate(field, value)
    return calibrated
