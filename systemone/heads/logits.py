"""Turns the log-probabilities of label tokens into one logit for each option."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import islice

from systemone.protocol.errors import SystemOneError

MIN_LOGPROB = -700.0


def label_logprobs(
    logprobs: Sequence[float], spellings: Sequence[Sequence[int]], floor: float | None = None
) -> list[float]:
    """One value for each label, from one for each of its spellings (`A` and ` A`).

    From an engine that gives a `floor`, all of them may be -inf.
    """
    highest = max([*logprobs, -math.inf if floor is None else floor])
    # One NaN makes the sum NaN, which fails every comparison.
    usable = sum(logprobs) < math.inf and -math.inf < highest < 1
    if not usable or len(logprobs) != sum(map(len, spellings)):
        message = "the engine returned unusable probabilities; try another --dtype"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message)
    values = iter(logprobs)
    return [
        next(values) if len(tokens) == 1 else reduce(_add, islice(values, len(tokens)))
        for tokens in spellings
    ]


def with_floor(logprobs: list[float], floor: float | None) -> list[float]:
    """For the labels that an engine did not report."""
    return logprobs if floor is None else [floor if it == -math.inf else it for it in logprobs]


def label_mass(logprobs: Sequence[float]) -> float:
    return min(1.0, math.fsum(map(math.exp, logprobs)))


def average(orders: Sequence[Sequence[float]]) -> Sequence[float]:
    """The mean of the logits, which cancels what a position adds to them."""
    if len(orders) == 1:
        return orders[0]
    # A floor, so that an option which one order rules out can still be the likeliest.
    return [
        math.fsum(max(value, MIN_LOGPROB) for value in values) / len(orders)
        for values in zip(*orders, strict=True)
    ]


def softmax(logprobs: Sequence[float], temperature: float) -> list[float]:
    peak = max(logprobs)
    weights = [math.exp((value - peak) / temperature) for value in logprobs]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def _add(first: float, second: float) -> float:
    low, high = (first, second) if first < second else (second, first)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))
