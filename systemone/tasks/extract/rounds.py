"""Runs a request's fields in rounds: each round batches the next step of every field.

A step becomes a job, which is its requests to the engine.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct

from systemone.engines.base import GenerateRequest, GenerateResult, ScoreRequest, ScoreResult
from systemone.heads.logits import label_logprobs, softmax
from systemone.prompts.builder import PromptBuilder
from systemone.protocol import fields
from systemone.protocol.schema import Usage
from systemone.tasks.extract.estimates import estimate
from systemone.tasks.extract.records import extract_records
from systemone.tasks.extract.steps import GenerateStep, ScoreStep, Step, StepResult, Steps
from systemone.tasks.extract.values import FieldResult, State, extract_list, extract_value

EngineRequest: TypeAlias = ScoreRequest | GenerateRequest
EngineResult: TypeAlias = ScoreResult | GenerateResult


class Job(Struct, frozen=True):
    """One step of one field: some prompts to score, or one to generate from."""

    name: str
    parts: list[EngineRequest]
    # For each option, the tokens that spell its label.
    spellings: Sequence[tuple[int, ...]] = ()

    def result(self, outcomes: list[EngineResult], temperature: float) -> StepResult:
        result = StepResult()
        for outcome in outcomes:
            if isinstance(outcome, GenerateResult):
                result.generated = outcome
            else:
                labels = label_logprobs(outcome.logprobs, self.spellings)
                result.probabilities.append(softmax(labels, temperature))
        return result


def build_job(
    builder: PromptBuilder,
    prefix: list[int],
    images: int,
    name: str,
    step: ScoreStep | GenerateStep,
) -> Job:
    place = f"fields.{name}"
    if isinstance(step, GenerateStep):
        suffix = builder.open_suffix(place, step.question, step.closing, step.reply, images)
        return Job(name, [GenerateRequest(suffix, step.grammar, step.max_tokens)])
    prompts = [builder.choice(place, prefix, text, step.options, images) for text in step.questions]
    parts: list[EngineRequest] = [ScoreRequest(it.suffix, it.targets) for it in prompts]
    return Job(name, parts, prompts[0].label_tokens)


class RoundRunner:
    def __init__(
        self,
        request: fields.ExtractRequest,
        state: State,
        build_job: Callable[[str, Step], Job],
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
                extract = extract_records if fields.record_fields(field) else extract_list
                self._steps[name] = extract(name, field, state)
            elif isinstance(field, fields.Nullable):
                self._steps[name] = extract_value(name, field, state)

    def begin(self) -> list[Job]:
        return [job for name in self._steps for job in self._resume(name, None)]

    def advance(self, done: list[Job], outcomes: list[ScoreResult | GenerateResult]) -> list[Job]:
        """Takes an outcome for each part of the jobs that are done, and gives the next jobs."""
        self._passes += len(outcomes)
        self._schema_tokens += sum(len(part.suffix) for job in done for part in job.parts)
        self._output_tokens += sum(
            o.tokens if isinstance(o, GenerateResult) else 1 for o in outcomes
        )
        left, waiting = iter(outcomes), []
        for name, jobs in itertools.groupby(done, lambda job: job.name):
            results = [
                job.result(list(itertools.islice(left, len(job.parts))), self._temperature)
                for job in jobs
            ]
            waiting += self._resume(name, results)
        return waiting

    def usage(self, state_tokens: int, image_tokens: int, decided: Usage) -> fields.ExtractUsage:
        """`decided` is the usage of the choice and noul fields, with one output token a pass."""
        shared, passes = state_tokens + image_tokens, self._passes + decided.output_tokens
        input_tokens = self._passes * shared + self._schema_tokens + decided.input_tokens
        return fields.ExtractUsage(
            input_tokens=input_tokens,
            output_tokens=self._output_tokens + decided.output_tokens,
            state_tokens=state_tokens,
            image_tokens=image_tokens,
            schema_tokens=max(0, input_tokens - passes * shared),
            passes=passes,
        )

    def _resume(self, name: str, results: list[StepResult] | None) -> list[Job]:
        generator = self._steps[name]
        try:
            steps = next(generator) if results is None else generator.send(results)
        except StopIteration as end:
            self.results[name] = end.value
            return []
        return [self._build_job(name, step) for step in steps]
