"""The model calls of a field. A field is a generator that yields steps and is sent results."""

from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

from msgspec import Struct

from systemone.engines.base import GenerateResult
from systemone.protocol.fields import Span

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


class ParsedValue(Struct, frozen=True):
    """The value of the generated text, and its span in the state if it is copied text."""

    value: str | int | float
    span: Span | None = None
    # The other reading of an ambiguous date.
    alternative: str | int | float | None = None


Steps: TypeAlias = Generator[ScoreStep | GenerateStep, StepResult, T]
