"""`--min` and `--max`: bounds on the metrics, for use as a CI check."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from systemone.fit.evals.evaluation import Evaluation, metric_names
from systemone.protocol.errors import SetupError
from systemone.protocol.messages import suggest
from systemone.sdk.rows.job import RequestTemplate


class MetricGate(Struct):
    direction: Literal["min", "max"]
    ids: list[str]
    metric: str
    bound: float

    def failures(self, evaluation: Evaluation) -> Iterator[str]:
        """A metric that could not be computed fails the gate."""
        for name in self.ids:
            value, wanted = evaluation.results.get(name, {}).get(self.metric), f"--{self.direction}"
            if value is None:
                yield f"{name}.{self.metric} has no value, and {wanted} is {self.bound:g}"
            elif value < self.bound if self.direction == "min" else value > self.bound:
                yield f"{name}.{self.metric} is {value:.6g}, and {wanted} is {self.bound:g}"


def parse_gates(
    minima: Sequence[str], maxima: Sequence[str], template: RequestTemplate, *, comparing: bool
) -> list[MetricGate]:
    return [
        *(_parse("min", text, template, comparing) for text in minima),
        *(_parse("max", text, template, comparing) for text in maxima),
    ]


def _parse(
    direction: Literal["min", "max"], text: str, template: RequestTemplate, comparing: bool
) -> MetricGate:
    def error_for(problem: str) -> SetupError:
        return SetupError(f"--{direction} {text}: {problem}")

    target, _, number = text.rpartition("=")
    name, _, metric = target.strip().rpartition(".")
    try:
        bound = float(number)
    except ValueError:
        bound = math.nan
    if not metric or not math.isfinite(bound):
        raise error_for("write SCORE=NUMBER or ID.SCORE=NUMBER, as in accuracy=0.9")
    if name and name not in template.ids:
        raise error_for(f"`{name}` is not in {template.path}; {suggest(name, template.ids)}")
    plain = metric.removesuffix("_change")
    if plain != metric and not comparing:
        raise error_for("a change needs --compare")
    offered = {id: metric_names(template[id]) for id in ([name] if name else template.ids)}
    if not (ids := [id for id, names in offered.items() if plain in names]):
        known = dict.fromkeys(known for names in offered.values() for known in names)
        raise error_for(f"there is no score `{metric}` here; {suggest(metric, known)}")
    return MetricGate(direction, ids, metric, bound)
