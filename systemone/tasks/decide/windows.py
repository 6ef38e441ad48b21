"""A long state, read in overlapping windows. Each window is a decision of its own."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import cast

from msgspec import structs

from systemone.engines.scheduling.bulk import FanOut
from systemone.prompts.builder import render
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.protocol.schema import (
    NONE_OPTION,
    Answer,
    Choice,
    Noul,
    Question,
    Request,
    Rule,
    Windows,
)
from systemone.tasks.base import Decoded, ModelHandle, Part
from systemone.tasks.decide import answers
from systemone.tasks.decide.answers import Outcomes
from systemone.tasks.decide.shortlist import with_longest_options
from systemone.tasks.scorers.base import Scorer, Tokens

HINT = 'To read it in parts, send "windows": {"combine": "any"} to /v1/systemone'


def check(request: Request, windows: Windows) -> None:
    for other in ("images", "inspect"):
        if getattr(request, other):
            raise invalid("windows", f"cannot be used with {other}; leave one of them out")
    if isinstance(rules := windows.combine, dict):
        for id in request.questions.keys() - rules.keys():
            raise invalid("windows.combine", f"has no rule for `{shorten(id)}`; give each id one")
        for id in rules.keys() - request.questions.keys():
            raise invalid(f"windows.combine.{id}", "is not the id of a question; leave it out")


@contextmanager
def suggested(scorer: Scorer) -> Iterator[None]:
    """Adds the remedy to the error for a state that is too long."""
    try:
        yield
    except SystemOneError as error:
        detail = error.detail or {}
        if scorer.reads_windows and detail.get("place") == "state" and "prompt_tokens" in detail:
            error.message += f". {HINT}"
        raise


async def split(
    decoded: Decoded[Request], model: ModelHandle, context: RequestContext
) -> list[Part]:
    async with model.use("decide", context) as scorer:
        work = partial(_split, decoded, model, scorer)
        return await scorer.scheduler.workers.run(work, decoded.text_bytes, context)


def _split(decoded: Decoded[Request], model: ModelHandle, scorer: Scorer) -> list[Part]:
    request, text = decoded.request, render(decoded.request.state)
    spans = scorer.windows(with_longest_options(request, model))
    shared_bytes = max(0, decoded.body_bytes - len(text.encode()))
    parts: list[Part] = []
    for start, end in spans:
        state = text[start:end] if len(spans) > 1 else request.state
        size = shared_bytes + len(text[start:end].encode())
        part = structs.replace(request, state=state, windows=None)
        parts.append(Decoded(decoded.task, part, size, size, span=(start, end)))
    return parts


async def answer_each(
    answer: Callable[[Decoded[Request], RequestContext], Awaitable[Outcomes]],
    decoded: Decoded[Request],
    context: RequestContext,
) -> Outcomes:
    request, parts = decoded.request, cast(list[Decoded[Request]], decoded.parts)
    assert request.windows is not None
    read = cast(list[Outcomes], await FanOut(answer, parts, context, stop_on_error=True).run())
    whole = Outcomes({}, sum((it.tokens for it in read), Tokens()), read[0].fingerprint_parts)
    rules = request.windows.combine
    for id, question in request.questions.items():
        rule = rules[id] if isinstance(rules, dict) else rules
        combined, window = combine(question, [it.questions[id].answer for it in read], rule)
        whole.questions[id] = outcome = read[window].questions[id]
        outcome.answer, combined.span = combined, parts[window].span
        outcome.detail.truncated = any(it.questions[id].detail.truncated for it in read)
        if len(parts) > 1:  # a calibration was fitted and certified on whole states
            outcome.detail.calibrated = None
            outcome.detail.accept = outcome.detail.accept and False
            if outcome.detail.accept is False:
                outcome.detail.reason = "not_certified"
    return whole


def combine(question: Question, given: Sequence[Answer], rule: Rule) -> tuple[Answer, int]:
    """The answer for the whole state, and the index of the window that decided it."""
    rows = [answers.probabilities_of(question, one) for one in given]
    windows, by_option = range(len(rows)), list(zip(*rows, strict=True))
    if rule == "any" or len(rows) == 1 or (rule == "all" and not isinstance(question, Choice)):
        strengths = [_strength(question, row) for row in rows]
        window = (max if rule == "any" else min)(windows, key=strengths.__getitem__)
        return given[window], window
    # The floor keeps a sum above 0 where every option is ruled out by some window.
    weights = [math.fsum(ps) if rule == "mean" else max(min(ps), 1e-300) for ps in by_option]
    total, winner = math.fsum(weights), by_option[weights.index(max(weights))]
    window = (max if rule == "mean" else min)(windows, key=winner.__getitem__)
    combined = answers.answer(question, [weight / total for weight in weights])
    if read := [name for one in given for name in getattr(one, "shortlist", None) or ()]:
        combined = structs.replace(combined, shortlist=list(dict.fromkeys(read)))
    return combined, window


def _strength(question: Question, probabilities: list[float]) -> float:
    """The probability of true, the probability of the likeliest option, or the score."""
    if isinstance(question, Noul):
        return probabilities[0]
    if isinstance(question, Choice):
        # Most windows say nothing on a question, so this option must not make one decide.
        likeliest = list(question.criteria)[probabilities.index(max(probabilities))]
        return -max(probabilities) if likeliest == NONE_OPTION else max(probabilities)
    return math.fsum(level * p for level, p in enumerate(probabilities))
