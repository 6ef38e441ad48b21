"""The model calls of a field: scoring options, and generating a value under a grammar.

A field is a generator that yields steps and is sent their results.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from typing import TypeAlias, TypeVar

from msgspec import Struct

from systemone.engines.base import GenerateResult
from systemone.protocol.errors import SystemOneError
from systemone.tasks.extract import grammars

MAX_TOKENS = 128

T = TypeVar("T")


class ScoreStep(Struct, frozen=True):
    """Multiple-choice questions that share their options. The result has their probabilities."""

    questions: Sequence[str]
    options: Sequence[str]


class GenerateStep(Struct, frozen=True):
    """A question with a prefilled reply, which the model completes under a grammar."""

    question: str
    closing: str
    reply: str
    grammar: str
    max_tokens: int


class StepResult(Struct):
    probabilities: list[list[float]] = []
    generated: GenerateResult = GenerateResult("", 0, 0.0)


Step: TypeAlias = ScoreStep | GenerateStep
# Each yield is one round: its steps are independent, and run as one batch.
Steps: TypeAlias = Generator[list[Step], list[StepResult], T]


def score(question: str, options: Sequence[str]) -> Steps[list[float]]:
    (result,) = yield [ScoreStep([question], options)]
    return result.probabilities[0]


def gather(generators: Iterable[Steps[T]]) -> Steps[list[T]]:
    """Runs the generators side by side, with one round of each in every round."""
    running = dict(enumerate(generators))
    values: dict[int, T] = {}
    results: dict[int, list[StepResult]] = {}
    while running:
        steps = {}
        for index, generator in running.items():
            try:
                steps[index] = generator.send(results[index]) if results else next(generator)
            except StopIteration as end:
                values[index] = end.value
        running = {index: running[index] for index in steps}
        if steps:
            batch = iter((yield [step for each in steps.values() for step in each]))
            results = {index: [next(batch) for _ in each] for index, each in steps.items()}
    return [values[index] for index in sorted(values)]


class Query(Struct, frozen=True):
    """A question, the JSON reply up to its value, and what may follow the value."""

    question: str
    reply: str
    endings: Sequence[str] = (grammars.END,)


class Generated(Struct, frozen=True):
    words: str
    probability: float
    # Empty if the token limit cut the words.
    ending: str


def generate(
    query: Query, closing: str, grammar: str, max_tokens: int = MAX_TOKENS
) -> Steps[Generated]:
    (step,) = yield [GenerateStep(query.question, closing, query.reply, grammar, max_tokens)]
    result = step.generated
    words, ending = grammars.split(result.text)
    cut = not ending.startswith('"')
    # NaN fails every comparison, so it cannot pass as small enough.
    if not result.logprob < 1 or not words or (cut and result.tokens < max_tokens):
        raise invalid_output()
    probability = min(1.0, math.exp(result.logprob))
    return Generated(words.rstrip() if cut else words, probability, "" if cut else ending)


def invalid_output() -> SystemOneError:
    message = "the engine generated an unusable value; try another --dtype"
    return SystemOneError("BACKEND_PROTOCOL_ERROR", message)
