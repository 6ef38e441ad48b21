"""Estimates and forecasts: a distribution over a range, from the probabilities of bin labels."""

import datetime

from systemone.protocol.fields import EstimateField, ForecastField, ForecastValue
from systemone.tasks.extract import wording
from systemone.tasks.extract.ranges import Range
from systemone.tasks.extract.steps import ScoreStep, Steps
from systemone.tasks.extract.values import FieldResult


def estimate(
    name: str, field: EstimateField, today: datetime.date, *, quantiles: bool
) -> Steps[FieldResult]:
    """A forecast's intervals are scored independently of each other."""
    bins = Range(field)
    questions = wording.estimate_questions(name, field, today)
    (result,) = yield [ScoreStep(questions, bins.options(field.unit))]
    steps = [bins.estimate(row, quantiles=quantiles) for row in result.probabilities]
    if not isinstance(field, ForecastField):
        return FieldResult(steps[0])
    return FieldResult(
        ForecastValue(
            value=[step.value for step in steps],
            median=[step.median for step in steps],
            p10=[step.p10 for step in steps],
            p90=[step.p90 for step in steps],
            steps=steps,
        )
    )
