"""Runs a request's fields in rounds: each round batches the next step of every field."""

import itertools
from collections.abc import Callable

from systemone.engines.base import GenerateResult, ScoreResult
from systemone.protocol import fields
from systemone.tasks.extract.constraints import State
from systemone.tasks.extract.estimates import estimate
from systemone.tasks.extract.jobs import Job
from systemone.tasks.extract.steps import GenerateStep, ScoreStep, StepResult, Steps
from systemone.tasks.extract.values import FieldResult, extract_list, extract_value


class RoundRunner:
    def __init__(
        self,
        request: fields.ExtractRequest,
        state: State,
        build_job: Callable[[str, ScoreStep | GenerateStep], Job],
        temperature: float,
    ) -> None:
        self.results: dict[str, FieldResult] = {}
        self._build_job = build_job
        self._temperature = temperature
        self._passes = self._schema_tokens = self._output_tokens = 0
        quantiles = bool(request.options and request.options.include_quantiles)
        self._steps: dict[str, Steps[FieldResult]] = {}
        for name, field in request.fields.items():
            if isinstance(field, fields.EstimateField):
                self._steps[name] = estimate(name, field, state.today, quantiles=quantiles)
            elif isinstance(field, fields.ListField):
                self._steps[name] = extract_list(name, field, state)
            else:
                self._steps[name] = extract_value(name, field, state)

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

    def _resume(self, name: str, result: StepResult | None) -> Job | None:
        steps = self._steps[name]
        try:
            return self._build_job(name, next(steps) if result is None else steps.send(result))
        except StopIteration as end:
            self.results[name] = end.value
            return None
