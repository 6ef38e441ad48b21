"""`--min` and `--max`: what a pipeline demands of the scores."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from systemone.batch.job import Asked
from systemone.evals.evaluation import Evaluation
from systemone.evals.outcomes import score_names
from systemone.protocol.errors import SetupError
from systemone.protocol.messages import suggest


class MetricGate(Struct):
    side: Literal["min", "max"]
    ids: list[str]
    score: str
    bound: float

    def misses(self, evaluation: Evaluation) -> Iterator[str]:
        """A score that could not be measured meets no demand."""
        for name in self.ids:
            value, wanted = evaluation.sheets.get(name, {}).get(self.score), f"--{self.side}"
            if value is None:
                yield f"{name}.{self.score} has no value, and {wanted} is {self.bound:g}"
            elif value < self.bound if self.side == "min" else value > self.bound:
                yield f"{name}.{self.score} is {value:.6g}, and {wanted} is {self.bound:g}"


def parse_demands(
    minima: Sequence[str], maxima: Sequence[str], asked: Asked, *, comparing: bool
) -> list[MetricGate]:
    return [
        *(_parse("min", text, asked, comparing) for text in minima),
        *(_parse("max", text, asked, comparing) for text in maxima),
    ]


def _parse(side: Literal["min", "max"], text: str, asked: Asked, comparing: bool) -> MetricGate:
    def refusal(problem: str) -> SetupError:
        return SetupError(f"--{side} {text}: {problem}")

    target, _, number = text.rpartition("=")
    name, _, score = target.strip().rpartition(".")
    try:
        bound = float(number)
    except ValueError:
        bound = math.nan
    if not score or not math.isfinite(bound):
        raise refusal("write SCORE=NUMBER or ID.SCORE=NUMBER, as in accuracy=0.9")
    if name and name not in asked.ids:
        raise refusal(f"`{name}` is not in {asked.path}; {suggest(name, asked.ids)}")
    plain = score.removesuffix("_change")
    if plain != score and not comparing:
        raise refusal("a change needs --compare")
    offered = {id: score_names(asked[id]) for id in ([name] if name else asked.ids)}
    if not (ids := [id for id, names in offered.items() if plain in names]):
        known = dict.fromkeys(known for names in offered.values() for known in names)
        raise refusal(f"there is no score `{score}` here; {suggest(score, known)}")
    return MetricGate(side, ids, score, bound)
