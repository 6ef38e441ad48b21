"""Typed questions in, probabilities out. The names below are the package's whole public API."""

import importlib
from typing import TYPE_CHECKING

from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.feedback import Feedback, ReviewItem
from systemone.protocol.fields import (
    ChoiceValue,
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
    NoulValue,
    NumberField,
    NumberValue,
    TextField,
    TextValue,
    TimeField,
    TimeValue,
)
from systemone.protocol.rerank import RankedDocument, Ranking
from systemone.protocol.schema import (
    Choice,
    ChoiceAnswer,
    ModelCard,
    Noul,
    NoulAnswer,
    Response,
    Score,
    ScoreAnswer,
    Windows,
)
from systemone.version import VERSION as __version__

if TYPE_CHECKING:
    from systemone.fit.training.api import TrainingResult, train
    from systemone.inputs.pdf import Pdf
    from systemone.sdk.api import AsyncSystemOne
    from systemone.sdk.blocking import SystemOne
    from systemone.sdk.pdf import PdfExtraction, PdfResponse
    from systemone.sdk.predictor import BatchPredictor
    from systemone.sdk.typed.fields import TypedExtraction, fields_for
    from systemone.sdk.typed.questions import TypedResponse, questions_for
else:
    # These load on first use, which keeps `systemone --help` instant.
    _MODULES = {
        "AsyncSystemOne": "sdk.api",
        "SystemOne": "sdk.blocking",
        "BatchPredictor": "sdk.predictor",
        "Pdf": "inputs.pdf",
        "PdfExtraction": "sdk.pdf",
        "PdfResponse": "sdk.pdf",
        "TypedExtraction": "sdk.typed.fields",
        "TypedResponse": "sdk.typed.questions",
        "fields_for": "sdk.typed.fields",
        "questions_for": "sdk.typed.questions",
        "TrainingResult": "fit.training.api",
        "train": "fit.training.api",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'systemone' has no attribute {name!r}")
        return getattr(importlib.import_module(f"systemone.{_MODULES[name]}"), name)


__all__ = [
    "AsyncSystemOne",
    "BatchPredictor",
    "Choice",
    "ChoiceAnswer",
    "ChoiceValue",
    "DateField",
    "DateValue",
    "DatetimeField",
    "DatetimeValue",
    "DurationField",
    "DurationValue",
    "EstimateField",
    "EstimateValue",
    "Extraction",
    "Feedback",
    "ForecastField",
    "ForecastValue",
    "ListField",
    "ListValue",
    "ModelCard",
    "Noul",
    "NoulAnswer",
    "NoulValue",
    "NumberField",
    "NumberValue",
    "Pdf",
    "PdfExtraction",
    "PdfResponse",
    "RankedDocument",
    "Ranking",
    "Response",
    "ReviewItem",
    "Score",
    "ScoreAnswer",
    "SetupError",
    "SystemOne",
    "SystemOneError",
    "TextField",
    "TextValue",
    "TimeField",
    "TimeValue",
    "TrainingResult",
    "TypedExtraction",
    "TypedResponse",
    "Windows",
    "__version__",
    "fields_for",
    "questions_for",
    "train",
]
