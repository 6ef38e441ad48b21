"""Converts a field's step into engine requests, and the engine's results into the step's."""

from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

from systemone.engines.base import GenerateRequest, GenerateResult, ScoreRequest, ScoreResult
from systemone.heads.logits import label_logprobs, softmax
from systemone.prompts.builder import PromptBuilder
from systemone.tasks.extract.steps import GenerateStep, ScoreStep, StepResult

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
