"""Typed questions in, probabilities out. The names below are the package's whole public API."""

from typing import TYPE_CHECKING

from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.fields import (
    DateField,
    DatetimeField,
    DatetimeValue,
    DateValue,
    DurationField,
    DurationValue,
    EstimateField,
    EstimateValue,
    Extraction,
    ForecastField,
    ForecastValue,
    ListField,
    ListValue,
    NumberField,
    NumberValue,
    TextField,
    TextValue,
    TimeField,
    TimeValue,
)
from systemone.protocol.schema import (
    Choice,
    ChoiceAnswer,
    ModelCard,
    Noul,
    NoulAnswer,
    Response,
    Score,
    ScoreAnswer,
)
from systemone.version import VERSION as __version__

if TYPE_CHECKING:
    from systemone.sdk.api import AsyncSystemOne, SystemOne
else:

    def __getattr__(name: str) -> type:
        """These two load on first use, which keeps `systemone --help` instant."""
        if name not in ("AsyncSystemOne", "SystemOne"):
            raise AttributeError(f"module 'systemone' has no attribute {name!r}")
        from systemone.sdk import api

        return getattr(api, name)


__all__ = [
    "AsyncSystemOne",
    "Choice",
    "ChoiceAnswer",
    "DateField",
    "DateValue",
    "DatetimeField",
    "DatetimeValue",
    "DurationField",
    "DurationValue",
    "EstimateField",
    "EstimateValue",
    "Extraction",
    "ForecastField",
    "ForecastValue",
    "ListField",
    "ListValue",
    "ModelCard",
    "Noul",
    "NoulAnswer",
    "NumberField",
    "NumberValue",
    "Response",
    "Score",
    "ScoreAnswer",
    "SetupError",
    "SystemOne",
    "SystemOneError",
    "TextField",
    "TextValue",
    "TimeField",
    "TimeValue",
    "__version__",
]
