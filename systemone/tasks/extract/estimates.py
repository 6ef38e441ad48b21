"""The fields that are read from labels alone: a distribution over a range, now or in the future."""

import datetime

from systemone.protocol.fields import EstimateField, ForecastField, ForecastValue
from systemone.tasks.extract import questions
from systemone.tasks.extract.ranges import Range
from systemone.tasks.extract.steps import Choose, Steps
from systemone.tasks.extract.values import Answered


def estimate(
    name: str, field: EstimateField, today: datetime.date, *, quantiles: bool
) -> Steps[Answered]:
    """A forecast's intervals are asked side by side: none sees what was said of another."""
    bins = Range(field)
    result = yield Choose(questions.to_estimate(name, field, today), bins.options(field.unit))
    steps = [bins.estimate(read, quantiles=quantiles) for read in result.probabilities]
    if not isinstance(field, ForecastField):
        return Answered(steps[0])
    return Answered(
        ForecastValue(
            value=[step.value for step in steps],
            median=[step.median for step in steps],
            p10=[step.p10 for step in steps],
            p90=[step.p90 for step in steps],
            steps=steps,
        )
    )
