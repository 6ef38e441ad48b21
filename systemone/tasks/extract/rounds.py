"""Takes all of a request's fields through their steps, one step of each at a time."""

import itertools
from collections.abc import Callable

from systemone.engines.base import GenerateResult, ScoreResult
from systemone.protocol import fields
from systemone.tasks.extract.estimates import estimate
from systemone.tasks.extract.jobs import Job
from systemone.tasks.extract.sources import State
from systemone.tasks.extract.steps import Choose, Fill, Result, Steps
from systemone.tasks.extract.values import Answered, all_values, one_value


class Rounds:
    def __init__(
        self,
        request: fields.ExtractRequest,
        state: State,
        build_job: Callable[[str, Choose | Fill], Job],
        temperature: float,
    ) -> None:
        self.answered: dict[str, Answered] = {}
        self._build_job = build_job
        self._temperature = temperature
        self._passes = self._schema_tokens = self._output_tokens = 0
        quantiles = bool(request.options and request.options.include_quantiles)
        self._steps: dict[str, Steps[Answered]] = {}
        for name, field in request.fields.items():
            if isinstance(field, fields.EstimateField):
                self._steps[name] = estimate(name, field, state.today, quantiles=quantiles)
            elif isinstance(field, fields.ListField):
                self._steps[name] = all_values(name, field, state)
            else:
                self._steps[name] = one_value(name, field, state)

    def begin(self) -> list[Job]:
        return [job for name in self._steps if (job := self._resume(name, None))]

    def advance(self, done: list[Job], outcomes: list[ScoreResult | GenerateResult]) -> list[Job]:
        """Takes an outcome for each part of the jobs that are done, and gives the next jobs."""
        self._passes += len(outcomes)
        self._schema_tokens += sum(len(part.suffix) for job in done for part in job.parts)
        self._output_tokens += sum(
            o.tokens if isinstance(o, GenerateResult) else 1 for o in outcomes
        )
        left, waiting = iter(outcomes), []
        for job in done:
            result = job.result(list(itertools.islice(left, len(job.parts))), self._temperature)
            if following := self._resume(job.name, result):
                waiting.append(following)
        return waiting

    def usage(self, state_tokens: int, image_tokens: int) -> fields.ExtractUsage:
        return fields.ExtractUsage(
            input_tokens=self._passes * (state_tokens + image_tokens) + self._schema_tokens,
            output_tokens=self._output_tokens,
            state_tokens=state_tokens,
            image_tokens=image_tokens,
            schema_tokens=self._schema_tokens,
            passes=self._passes,
        )

    def _resume(self, name: str, result: Result | None) -> Job | None:
        steps = self._steps[name]
        try:
            return self._build_job(name, next(steps) if result is None else steps.send(result))
        except StopIteration as end:
            self.answered[name] = end.value
            return None
