"""Reduces the answers to one question or field to the numbers that `scores` works on."""

from collections.abc import Sequence

import numpy as np

from systemone.evals.field_labels import comparable
from systemone.evals.labelled import Example
from systemone.evals.scores import Outcomes, question_outcomes
from systemone.protocol.fields import EstimateField, Field
from systemone.protocol.schema import Question, Score

OF_QUESTIONS = ["accuracy", "log_loss", "ece", "brier", "macro_f1", "coverage", "accepted_error"]


def score_names(asked: Question | Field) -> list[str]:
    """Known before a row is asked. `coverage` and `accepted_error` also need a threshold."""
    if isinstance(asked, Question):
        return OF_QUESTIONS + ["mean_error"] * isinstance(asked, Score)
    if isinstance(asked, EstimateField):
        return ["mean_error", "within_p10_p90"]
    return ["accuracy", "value_accuracy", "null_precision", "null_recall"]


def outcomes_of(asked: Question | Field, examples: Sequence[Example]) -> Outcomes:
    labels = [example.label for example in examples]
    if isinstance(asked, Question):
        probabilities = np.array([example.answer for example in examples])
        outcomes = question_outcomes(
            probabilities, np.array(labels), is_scale=isinstance(asked, Score)
        )
        if examples[0].accept is not None:
            outcomes["accept"] = np.array([bool(example.accept) for example in examples], float)
        return outcomes
    if isinstance(asked, EstimateField):
        value, low, high = (
            np.array([comparable(asked, getattr(example.answer, part)) for example in examples])
            for part in ("value", "p10", "p90")
        )
        truth = np.array(labels, float)
        within = (low <= truth) & (truth <= high)
        return {"error": np.abs(value - truth).mean(axis=1), "within": within.mean(axis=1)}
    values = [comparable(asked, example.answer.value) for example in examples]
    return {
        "exact": np.array([a == b for a, b in zip(values, labels, strict=True)], float),
        "label_null": np.array([label is None for label in labels], float),
        "answer_null": np.array([value is None for value in values], float),
    }
