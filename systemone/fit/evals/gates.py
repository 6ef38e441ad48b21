"""`--min` and `--max`: bounds on the metrics, for use as a CI check."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from systemone.fit.evals.evaluation import Evaluation, MetricResults, metric_names
from systemone.fit.evals.labels import LabelError, LabelParser, option_names
from systemone.fit.evals.metrics import OPTION_METRICS
from systemone.protocol.errors import SetupError, shorten
from systemone.protocol.messages import suggest
from systemone.protocol.schema import Question
from systemone.sdk.rows.job import RequestTemplate

PAIRED = "paired_rows"


class MetricGate(Struct):
    direction: Literal["min", "max"]
    ids: list[str]
    metric: str
    bound: float
    # For a metric of options. None is each option that is some row's label.
    option: str | None = None

    def failures(self, name: str, result: MetricResults) -> Iterator[str]:
        """A metric that could not be computed fails the gate."""
        places = {name: result}
        if self.metric in OPTION_METRICS and (options := result.get("options")):
            wanted = [self.option] if self.option else [it for it in options if options[it]["rows"]]
            places = {f"{name}.{it}": options.get(it, {}) for it in wanted}
        for place, found in places.items():
            value, flag = found.get(self.metric), f"--{self.direction}"
            if value is None:
                yield f"{place}.{self.metric} has no value, and {flag} is {self.bound:g}"
            elif value < self.bound if self.direction == "min" else value > self.bound:
                yield f"{place}.{self.metric} is {value:.6g}, and {flag} is {self.bound:g}"


def check_gates(gates: Sequence[MetricGate], evaluation: Evaluation) -> Iterator[str]:
    """Why they fail. A change must cover every row, unless a gate says how many are enough."""
    for name in dict.fromkeys(name for gate in gates for name in gate.ids):
        result, own = evaluation.results.get(name, {}), [it for it in gates if name in it.ids]
        for gate in own:
            yield from gate.failures(name, result)
        has_change = any(it.metric.endswith("_change") for it in own)
        if has_change and result.get("unpaired_rows") and all(it.metric != PAIRED for it in own):
            yield (
                f"{name}: a change leaves out {result['unpaired_rows']:,} rows, which the other "
                "run lacks or labels otherwise; evaluate both models on the same rows and options, "
                f"or accept fewer with --min {PAIRED}=N"
            )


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
    # An id and an option may hold dots themselves.
    ids = [id for id in template.ids if not name or f"{name}.".startswith(f"{id}.")]
    if not ids:
        raise error_for(f"`{name}` is not in {template.path}; {suggest(name, template.ids)}")
    ids, option = [max(ids, key=len)] if name else ids, None
    plain = metric.removesuffix("_change")
    if (plain != metric or metric == PAIRED) and not comparing:
        raise error_for("a change needs --compare")
    if name and name != ids[0]:
        if metric not in OPTION_METRICS:
            raise error_for(f"an option's scores are `{'`, `'.join(OPTION_METRICS)}`")
        option = name[len(ids[0]) + 1 :]
    offered = {id: metric_names(template, id) for id in ids}
    if metric != PAIRED:
        ids = [id for id, names in offered.items() if plain in names]
    if not ids or (plain != metric and plain in OPTION_METRICS):
        known = dict.fromkeys(known for names in offered.values() for known in names)
        of_option = "; an option's is written ID.OPTION.recall" * ("recall" in known)
        raise error_for(f"there is no score `{metric}` here; {suggest(metric, known)}{of_option}")
    if option and isinstance(question := template[ids[0]], Question):
        try:
            option = option_names(question)[LabelParser(question).index_of(option)]
        except LabelError as error:
            raise error_for(f"`{shorten(option)}` {error}") from error
    return MetricGate(direction, ids, metric, bound, option)
