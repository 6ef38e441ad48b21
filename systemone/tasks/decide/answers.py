"""Converts between a question's probabilities and its typed answer."""

import math
from collections.abc import Sequence

import msgspec

from systemone.protocol.schema import (
    Answer,
    Choice,
    ChoiceAnswer,
    Noul,
    NoulAnswer,
    Question,
    ScoreAnswer,
    Text,
)


def answer(question: Question, probabilities: Sequence[float]) -> Answer:
    if isinstance(question, Noul):
        return NoulAnswer(noul=probabilities[0])
    likeliest = probabilities.index(max(probabilities))
    if isinstance(question, Choice):
        names = list(question.criteria)
        return ChoiceAnswer(
            choice=names[likeliest],
            confidence=_choice_confidence(probabilities[likeliest], len(names)),
            probabilities=dict(zip(names, probabilities, strict=True)),
        )
    mean = math.fsum(level * p for level, p in enumerate(probabilities))
    return ScoreAnswer(
        score=min(mean, len(probabilities) - 1.0),
        confidence=_score_confidence(probabilities, likeliest),
        legend={str(level): _plain(text) for level, text in enumerate(question.criteria)},
        probabilities={str(level): p for level, p in enumerate(probabilities)},
    )


def in_order_of(question: Question, given: Answer) -> Answer:
    """Puts a choice's probabilities in the order of the question's options."""
    if isinstance(question, Choice) and isinstance(given, ChoiceAnswer):
        given.probabilities = {name: given.probabilities[name] for name in question.criteria}
    return given


def probabilities_of(question: Question, given: Answer) -> list[float]:
    """What `answer` was made from. Another make of server may leave an option out."""
    if isinstance(given, NoulAnswer):
        return [given.noul, 1 - given.noul]
    options = question.criteria or ()
    names = options if isinstance(question, Choice) else map(str, range(len(options)))
    return [given.probabilities.get(str(name), 0.0) for name in names]


def _choice_confidence(peak: float, options: int) -> float:
    if options == 1:
        return 1.0
    return _clamp((peak - 1 / options) / (1 - 1 / options))


def _score_confidence(probabilities: Sequence[float], likeliest: int) -> float:
    count = len(probabilities)
    spread = math.fsum(p * abs(level - likeliest) for level, p in enumerate(probabilities))
    uniform_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return _clamp(1 - spread / uniform_spread)


def _clamp(value: float) -> float:
    return min(1.0, max(0.0, value))


def _plain(level: Text | None) -> Text:
    if level is None or isinstance(level, str):
        return level or ""
    # Its numbers were kept as written for the prompt; the caller gets numbers back.
    plain: Text = msgspec.json.decode(msgspec.json.encode(level))
    return plain
