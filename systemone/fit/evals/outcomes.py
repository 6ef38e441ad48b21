"""Reduces the answers to one question or field to the numbers that `metrics` works on."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from systemone.fit.evals.field_labels import canonical_value
from systemone.fit.evals.metrics import FIELD_PROPORTIONS, Outcomes, question_outcomes
from systemone.fit.evals.predictions import Example
from systemone.protocol.fields import EstimateField, Field, record_fields
from systemone.protocol.schema import Question, Score

QUESTION_METRICS = [
    "accuracy",
    "log_loss",
    "ece",
    "brier",
    "macro_f1",
    "coverage",
    "accepted_error",
]


def metric_names(spec: Question | Field) -> list[str]:
    """Known before a row is asked. `coverage` and `accepted_error` also need a threshold."""
    if isinstance(spec, Question):
        return QUESTION_METRICS + ["mean_error"] * isinstance(spec, Score)
    if isinstance(spec, EstimateField):
        return ["mean_error", "within_p10_p90"]
    names = ["accuracy", *FIELD_PROPORTIONS, "coverage", "accepted_error"]
    return names + ["row_f1"] * bool(record_fields(spec))


def outcomes_of(spec: Question | Field, examples: Sequence[Example]) -> Outcomes:
    labels = [example.label for example in examples]
    if isinstance(spec, Question):
        probabilities = np.array([example.answer for example in examples])
        outcomes = question_outcomes(
            probabilities, np.array(labels), is_scale=isinstance(spec, Score)
        )
        return outcomes | _accepted(examples)
    if isinstance(spec, EstimateField):
        value, low, high = (
            np.array([canonical_value(spec, getattr(example.answer, part)) for example in examples])
            for part in ("value", "p10", "p90")
        )
        truth = np.array(labels, float)
        within = (low <= truth) & (truth <= high)
        return {"error": np.abs(value - truth).mean(axis=1), "within": within.mean(axis=1)}
    values = [canonical_value(spec, example.answer.value) for example in examples]
    outcomes = {
        "exact": np.array([a == b for a, b in zip(values, labels, strict=True)], float),
        "label_null": np.array([label is None for label in labels], float),
        "answer_null": np.array([value is None for value in values], float),
    }
    if record_fields(spec):
        pairs = [(Counter(a or ()), Counter(b or ())) for a, b in zip(values, labels, strict=True)]
        outcomes["right_rows"] = np.array([(a & b).total() for a, b in pairs], float)
        outcomes["rows"] = np.array([(a + b).total() for a, b in pairs], float)
    return outcomes | _accepted(examples)


def _accepted(examples: Sequence[Example]) -> Outcomes:
    if examples[0].accept is None:
        return {}
    return {"accept": np.array([bool(example.accept) for example in examples], float)}
