"""Extraction's part of the wire contract: typed fields in, values out."""

import datetime
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from systemone.protocol.schema import Abstention, Choice, Common, Noul, Probability, Text

MAX_FIELDS = 64
MAX_RECORD_FIELDS = 16
# Where neither the field nor its calibration gives one.
NULL_THRESHOLD = 0.5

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
    null_threshold: Annotated[float, Meta(gt=0, le=1)] | None = None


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


# The fields that have one value or none.
Nullable: TypeAlias = (
    TextField | NumberField | DateField | TimeField | DatetimeField | DurationField
)
RecordField: TypeAlias = Nullable | Choice | Noul
RecordFields: TypeAlias = Annotated[
    dict[Name, RecordField], Meta(min_length=1, max_length=MAX_RECORD_FIELDS)
]


class ListField(_Field, tag="list", kw_only=True):
    """Every value of one type that the state gives, or every record with the fields in `items`."""

    items: Literal["text", "number", "date"] | RecordFields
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


Field: TypeAlias = Nullable | ListField | EstimateField | ForecastField | Choice | Noul


def item_type(field: Field) -> str:
    """A field's `type`, or for a list the type of its items, which may be `record`."""
    if isinstance(field, ListField):
        return field.items if isinstance(field.items, str) else "record"
    return str(field.__struct_config__.tag)


def record_fields(field: Field) -> dict[str, RecordField]:
    """The fields of each record. Empty for anything but a list of records."""
    return field.items if isinstance(field, ListField) and isinstance(field.items, dict) else {}


class ExtractOptions(Struct, omit_defaults=True):
    """What an extraction returns beyond its values, and how it reads them."""

    include_quantiles: bool = False
    return_state_text: bool = False
    # The language and region of the state's numbers and dates, such as `de` or `es-MX`.
    locale: Annotated[str, Meta(max_length=35)] | None = None


class ExtractRequest(Common, kw_only=True):
    """A state and the fields to extract from it. With images, the state may be left out."""

    state: Text | None = None
    fields: Annotated[dict[Name, Field], Meta(min_length=1, max_length=MAX_FIELDS)]
    reference_date: datetime.date | None = None
    options: ExtractOptions | None = None
    # For choice and noul fields.
    temperature: Annotated[float, Meta(gt=0)] | None = None


class _Value(Struct, kw_only=True, omit_defaults=True):
    # The probability of `guess`, given that the state holds a value.
    confidence: Probability
    p_null: Probability
    # Present where a calibration applied, and `accept` where that has a certified threshold.
    calibrated: bool | None = None
    null_threshold: Probability | None = None
    accept: bool | None = None
    reason: Abstention | None = None
    # With `raw`, the words before and after the span, which a calibration reads.
    neighbours: tuple[str, str] | None = None


class _ParsedValue(_Value, kw_only=True):
    # The phrase that the guess was read from: `text` is `state[span[0]:span[1]]`.
    span: Span | None = None
    text: str | None = None
    # Whether code computed the guess from the whole phrase. If false, the model wrote it.
    grounded: bool | None = None


class TextValue(_Value, tag="text", kw_only=True):
    """`state[span[0]:span[1]]` is the guess."""

    value: str | None
    guess: str | None = None
    span: Span | None = None


class NumberValue(_ParsedValue, tag="number", kw_only=True):
    """The answer to a `number` field."""

    value: int | float | None
    guess: int | float | None = None


class DateValue(_ParsedValue, tag="date", kw_only=True):
    """The answer to a `date` field, as YYYY-MM-DD."""

    value: str | None
    guess: str | None = None


class TimeValue(DateValue, tag="time", kw_only=True):
    """The answer to a `time` field, as HH:MM:SS."""

    time_zone: str | None = None


class DatetimeValue(DateValue, tag="datetime", kw_only=True):
    """The answer to a `datetime` field, as YYYY-MM-DDTHH:MM:SS."""

    time_zone: str | None = None


class DurationValue(NumberValue, tag="duration", kw_only=True):
    """The answer to a `duration` field, counted in `unit`."""

    unit: DurationUnit


class ChoiceValue(Struct, tag="choice", kw_only=True, omit_defaults=True):
    """The answer to a `choice` question. `value` repeats `choice`."""

    value: str
    choice: str
    confidence: Probability
    probabilities: dict[str, Probability]
    calibrated: bool | None = None
    accept: bool | None = None
    reason: Abstention | None = None


class NoulValue(Struct, tag="noul", kw_only=True, omit_defaults=True):
    """`noul` is the probability of true, and `value` is true if that is at least a half."""

    value: bool
    noul: Probability
    calibrated: bool | None = None
    accept: bool | None = None
    reason: Abstention | None = None


NullableValue: TypeAlias = (
    TextValue | NumberValue | DateValue | TimeValue | DatetimeValue | DurationValue
)
RecordValue: TypeAlias = NullableValue | ChoiceValue | NoulValue


class ListValue(Struct, tag="list", kw_only=True, omit_defaults=True):
    """Each of the arrays has one entry for each item of `value`."""

    value: list[str | int | float | dict[str, str | int | float | bool | None]]
    confidence: Probability
    # For a record, the span of its whole row.
    spans: list[Span] | None = None
    # Not for text.
    confidences: list[Probability] | None = None
    # For numbers and dates.
    texts: list[str] | None = None
    grounded: list[bool] | None = None
    # For records: the full answer of each of their fields.
    records: list[dict[str, RecordValue]] | None = None
    calibrated: bool | None = None
    accept: bool | None = None
    reason: Abstention | None = None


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


Value: TypeAlias = RecordValue | ListValue | EstimateValue | ForecastValue


class ExtractUsage(Struct):
    """The tokens of an extraction."""

    input_tokens: int
    output_tokens: int
    state_tokens: int
    image_tokens: int
    schema_tokens: int
    passes: int


class ExtractDiagnostics(Struct, omit_defaults=True):
    """What identifies the model that answered, and its calibrations."""

    fingerprint: str
    base_fingerprint: str
    # The reply's model, or the one that it delegated to.
    model: str | None = None
    # Present with `raw`: the model's own temperature for each choice and noul field.
    temperatures: dict[str, float] | None = None


class Extraction(Struct, kw_only=True, omit_defaults=True):
    """The values, under the request's field names and in its order."""

    model: str
    answers: dict[str, Value]
    truncated: bool
    state_text: str | None = None
    usage: ExtractUsage
    # Always there from this server; the client also talks to servers that have none.
    diagnostics: ExtractDiagnostics | None = None
