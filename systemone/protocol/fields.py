"""Extraction's part of the wire contract: typed fields in, values out."""

import datetime
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from systemone.protocol.schema import Common, Probability, Text

MAX_FIELDS = 64

NAME_PATTERN = "^[A-Za-z_][A-Za-z0-9_.-]{0,63}$"

Name: TypeAlias = Annotated[str, Meta(pattern=NAME_PATTERN)]
Decimals: TypeAlias = Annotated[int, Meta(ge=0, le=6)]
DurationUnit: TypeAlias = Literal["seconds", "minutes", "hours", "days", "weeks", "months", "years"]
Interval: TypeAlias = Literal["step", "minute", "hour", "day", "week", "month", "quarter", "year"]
# A number, or a date as YYYY-MM-DD.
Point: TypeAlias = float | str
Span: TypeAlias = tuple[int, int]


class _Field(Struct, kw_only=True, omit_defaults=True):
    instructions: Text | None = None


class _Nullable(_Field, kw_only=True):
    null_threshold: Annotated[float, Meta(gt=0, le=1)] = 0.5


class TextField(_Nullable, tag="text"):
    """Words of the state."""


class NumberField(_Nullable, tag="number", kw_only=True):
    """A number that the state gives."""

    unit: str | None = None
    integer: bool = False
    decimals: Decimals | None = None


class DateField(_Nullable, tag="date"):
    """A day, as YYYY-MM-DD."""


class TimeField(_Nullable, tag="time"):
    """A time of day, as HH:MM:SS."""


class DatetimeField(_Nullable, tag="datetime"):
    """A day and a time, as YYYY-MM-DDTHH:MM:SS."""


class DurationField(_Nullable, tag="duration", kw_only=True):
    """A length of time, counted in `unit`."""

    unit: DurationUnit = "seconds"
    integer: bool = False
    decimals: Decimals | None = None


class ListField(_Field, tag="list", kw_only=True):
    """Every value of one type that the state gives."""

    items: Literal["text", "number", "date"]
    unit: str | None = None
    decimals: Decimals | None = None


class EstimateField(_Nullable, tag="estimate", kw_only=True):
    """A quantity that the state need not give, as a distribution from `min` to `max`."""

    min: Point
    max: Point
    step: Annotated[float, Meta(gt=0)] | Literal["month", "year"] | None = None
    scale: Literal["linear", "log"] = "linear"
    unit: str | None = None


class ForecastField(EstimateField, tag="forecast", kw_only=True):
    """An estimate for each of the next `horizon` intervals."""

    horizon: Annotated[int, Meta(ge=1, le=64)] = 1
    interval: Interval = "step"


# The fields that have one value or none.
Nullable: TypeAlias = (
    TextField | NumberField | DateField | TimeField | DatetimeField | DurationField
)
Field: TypeAlias = Nullable | ListField | EstimateField | ForecastField


def item_type(field: Nullable | ListField) -> str:
    """A field's `type`, or for a list its `items`."""
    return field.items if isinstance(field, ListField) else str(field.__struct_config__.tag)


class ExtractOptions(Struct, omit_defaults=True):
    include_quantiles: bool = False
    return_state_text: bool = False


class ExtractRequest(Common, kw_only=True):
    """A state and the fields to extract from it. With images, the state may be left out."""

    state: Text | None = None
    fields: Annotated[dict[Name, Field], Meta(min_length=1, max_length=MAX_FIELDS)]
    reference_date: datetime.date | None = None
    options: ExtractOptions | None = None


class _Value(Struct, kw_only=True, omit_defaults=True):
    # The probability of `guess`, given that the state holds a value.
    confidence: Probability
    p_null: Probability


class TextValue(_Value, tag="text", kw_only=True):
    """`state[span[0]:span[1]]` is the guess."""

    value: str | None
    guess: str | None = None
    span: Span | None = None


class NumberValue(_Value, tag="number", kw_only=True):
    value: int | float | None
    guess: int | float | None = None


class DateValue(_Value, tag="date", kw_only=True):
    value: str | None
    guess: str | None = None


class TimeValue(DateValue, tag="time"):
    pass


class DatetimeValue(DateValue, tag="datetime"):
    pass


class DurationValue(NumberValue, tag="duration", kw_only=True):
    unit: DurationUnit


class ListValue(Struct, tag="list", kw_only=True, omit_defaults=True):
    """Text has `spans`; numbers and dates have `confidences`."""

    value: list[str | int | float]
    confidence: Probability
    spans: list[Span] | None = None
    confidences: list[Probability] | None = None


class EstimateValue(Struct, tag="estimate", kw_only=True, omit_defaults=True):
    """`value` is the mean, on the grid of `step`."""

    value: Point
    mean: Point
    median: Point
    p10: Point
    p90: Point
    p_below: Probability | None = None
    p_above: Probability | None = None
    quantiles: list[Point] | None = None


class ForecastValue(Struct, tag="forecast", kw_only=True, omit_defaults=True):
    """One item for each interval, the next first."""

    value: list[Point]
    median: list[Point]
    p10: list[Point]
    p90: list[Point]
    steps: list[EstimateValue]


Value: TypeAlias = (
    TextValue
    | NumberValue
    | DateValue
    | TimeValue
    | DatetimeValue
    | DurationValue
    | ListValue
    | EstimateValue
    | ForecastValue
)


class ExtractUsage(Struct):
    input_tokens: int
    output_tokens: int
    state_tokens: int
    image_tokens: int
    schema_tokens: int
    passes: int


class Extraction(Struct, kw_only=True, omit_defaults=True):
    """The values, under the request's field names and in its order."""

    model: str
    answers: dict[str, Value]
    truncated: bool
    state_text: str | None = None
    usage: ExtractUsage
