"""Generates one value's words under a grammar, and the contract of a selector, which does so."""

import math
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from systemone.protocol.errors import SystemOneError
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars
from systemone.tasks.extract.steps import GenerateStep, Steps

MAX_TOKENS = 128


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


class Selection(Struct, frozen=True):
    """The words that the model chose, and the value that they stand for."""

    words: str
    value: str | int | float
    probability: float
    ending: str
    span: Span | None = None
    # None for text, which is not parsed. False if the model wrote the value.
    grounded: bool | None = None
    # Multiplies the odds that the state has no value.
    null_odds: float = 1


class Selector(Protocol):
    """Selects one field's values. It never selects the same part of the state twice."""

    def select(self, query: Query) -> Steps[Selection | None]:
        """None when no candidate is left, or the model repeats itself."""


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
