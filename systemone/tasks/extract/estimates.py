"""Estimates and forecasts: a distribution over a range, from the probabilities of bin labels."""

import bisect
import datetime
import itertools
import math
from collections.abc import Sequence
from datetime import date
from fractions import Fraction

from dateutil.relativedelta import relativedelta

from systemone.protocol.fields import (
    EstimateField,
    EstimateValue,
    ForecastField,
    ForecastValue,
    Point,
)
from systemone.tasks.extract import wording
from systemone.tasks.extract.steps import ScoreStep, Steps
from systemone.tasks.extract.values import FieldResult

BINS = 10
# A grid with no more points than this gets a bin for each.
MAX_POINTS = 16
MONTHS = {"month": 1, "year": 12}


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


class Range:
    """An estimate's range, cut into bins.

    Dates are counted in days. Probability is uniform within a bin, on the field's scale.
    """

    def __init__(self, field: EstimateField) -> None:
        self._dated = isinstance(field.min, str)
        self._log = field.scale == "log"
        self._step = field.step or (1.0 if self._dated else None)
        self._low, self._high = (
            date.fromisoformat(end).toordinal() if isinstance(end, str) else end
            for end in (field.min, field.max)
        )
        self._last = self._last_index() if self._step else None
        if self._last is not None and 0 < self._last < MAX_POINTS:
            points = [self._on_grid(index) for index in range(self._last + 1)]
            self._bins = [(point, point) for point in points]
        else:
            edges = [self._between(self._low, self._high, n / BINS) for n in range(BINS + 1)]
            self._bins = list(itertools.pairwise(edges))
        if not self._dated:
            self._bins = [(self._low, self._low), *self._bins, (self._high, self._high)]

    def options(self, unit: str | None) -> list[str]:
        show = self._shown()
        options = [show[a] if a == b else f"{show[a]} to {show[b]}" for a, b in self._bins]
        if self._dated:
            return options
        options[0], options[-1] = f"less than {options[0]}", f"more than {options[-1]}"
        return [f"{option} {unit}" for option in options] if unit else options

    def estimate(self, probabilities: Sequence[float], *, quantiles: bool) -> EstimateValue:
        """What lies outside the range counts as lying at its end."""
        parts = (p * self._middle(*bin) for p, bin in zip(probabilities, self._bins, strict=True))
        mean = min(max(sum(parts), self._low), self._high)
        cumulative = list(itertools.accumulate(probabilities))
        levels = (self._quantile(cumulative, percent / 100) for percent in range(1, 100))
        percentiles = [self._point(level) for level in itertools.accumulate(levels, max)]
        return EstimateValue(
            value=self._point(self._nearest(mean)),
            mean=self._point(mean),
            median=percentiles[49],
            p10=percentiles[9],
            p90=percentiles[89],
            p_below=None if self._dated else probabilities[0],
            p_above=None if self._dated else probabilities[-1],
            quantiles=percentiles if quantiles else None,
        )

    def _quantile(self, cumulative: list[float], level: float) -> float:
        index = bisect.bisect_left(cumulative, level)
        before = cumulative[index - 1] if index else 0.0
        return self._between(*self._bins[index], (level - before) / (cumulative[index] - before))

    def _between(self, start: float, end: float, share: float) -> float:
        if self._log and 0 < share < 1:
            point = start ** (1 - share) * end**share
        else:
            point = start * (1 - share) + end * share
        return min(max(point, start), end)

    def _middle(self, start: float, end: float) -> float:
        """A bin's mean."""
        if self._log and (width := math.log(end) - math.log(start)) > 1e-6:
            return (end - start) / width
        return start / 2 + end / 2

    def _last_index(self) -> int:
        if isinstance(self._step, str):
            apart = relativedelta(_day(self._high), _day(self._low))
            return (12 * apart.years + apart.months) // MONTHS[self._step]
        return (_exact(self._high) - _exact(self._low)) // _exact(self._step)

    def _on_grid(self, index: int) -> float:
        if isinstance(self._step, str):
            return (_day(self._low) + relativedelta(months=index * MONTHS[self._step])).toordinal()
        return float(_exact(self._low) + index * _exact(self._step))

    def _nearest(self, point: float) -> float:
        if self._last is None:
            return point
        if isinstance(self._step, str):
            above = bisect.bisect(range(self._last + 1), point, key=self._on_grid)
        else:
            above = math.ceil((_exact(point) - _exact(self._low)) / _exact(self._step))
        around = (self._on_grid(min(max(index, 0), self._last)) for index in (above - 1, above))
        return min(around, key=lambda candidate: abs(candidate - point))

    def _point(self, point: float) -> Point:
        return _day(point).isoformat() if self._dated else point

    def _shown(self) -> dict[float, str]:
        """Each edge in the fewest digits, from three, that keep it near its place."""
        edges = sorted({edge for bin in self._bins for edge in bin})
        if self._dated:
            return {edge: str(_day(edge)) for edge in edges}
        gaps = [b - a for a, b in itertools.pairwise(edges)]
        shown = {}
        for edge, *near in zip(edges, [gaps[0], *gaps], [*gaps, gaps[-1]], strict=True):
            short = (float(f"{edge:.{digits}g}") for digits in range(3, 18))
            shown[edge] = f"{next(s for s in short if abs(s - edge) <= min(near) / 50):.15g}"
        return shown


def _day(ordinal: float) -> date:
    return date.fromordinal(round(ordinal))


def _exact(number: float | None) -> Fraction:
    """As it was written, so that three steps of 0.1 make 0.3."""
    return Fraction(str(number))
