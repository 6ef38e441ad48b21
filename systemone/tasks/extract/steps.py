"""What a field asks of the model. A field is a generator: it yields steps and is sent results."""

from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

from msgspec import Struct

from systemone.engines.base import GenerateResult
from systemone.protocol.fields import Span

T = TypeVar("T")


class Choose(Struct, frozen=True):
    """Questions with the same options under labels. The result has each one's probabilities."""

    questions: Sequence[str]
    options: Sequence[str]


class Fill(Struct, frozen=True):
    """A question whose reply is begun, for the model to finish under a grammar."""

    question: str
    closing: str
    reply: str
    grammar: str
    max_tokens: int


class Result(Struct):
    probabilities: list[list[float]] = []
    generated: GenerateResult = GenerateResult("", 0, 0.0)


class Taken(Struct, frozen=True):
    """The value that the model's words stand for, and for a quotation its place in the state."""

    value: str | int | float
    span: Span | None = None
    # What the same words may just as well stand for.
    rival: str | int | float | None = None


Steps: TypeAlias = Generator[Choose | Fill, Result, T]
