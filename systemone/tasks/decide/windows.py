"""A long state, read in overlapping windows. Each window is a decision of its own."""

import math
import time
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from msgspec import structs

from systemone.engines.scheduling.fan_out import FanOut
from systemone.prompts.builder import render
from systemone.prompts.windows import EDGE_TOKENS, MIN_WINDOW_TOKENS, Span, split_windows
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.schema import (
    MAX_WINDOWS,
    NONE_OPTION,
    Answer,
    Choice,
    Diagnostics,
    Noul,
    Question,
    Request,
    Response,
    Rule,
    Usage,
)
from systemone.tasks.base import AnswerPart, Decoded
from systemone.tasks.decide import answers
from systemone.tasks.decide.shortlist import with_longest_options

if TYPE_CHECKING:
    from systemone.service.model_runtime import ModelRuntime

HINT = 'To read it in parts, send "windows": {"combine": "any"} to /v1/systemone'


def mention_windows(error: SystemOneError) -> None:
    """Adds the remedy to the error for a state that is too long."""
    detail = error.detail or {}
    if detail.get("place") == "state" and "prompt_tokens" in detail:
        error.message += f". {HINT}"


def split_state(decoded: Decoded[Request], runtime: "ModelRuntime") -> None:
    """Sets the request's parts: one for each window."""
    request, chat = decoded.request, runtime.engine.chat
    assert request.windows is not None
    questions = with_longest_options(request.questions, runtime.limits)
    prompts = runtime.prompts.build(structs.replace(request, state=".", questions=questions))
    longest = max(prompts, key=lambda prompt: len(prompt.prefix) + len(prompt.suffix))
    used, limit = len(longest.prefix) + len(longest.suffix), runtime.engine.info.context_tokens
    if (room := limit - used - EDGE_TOKENS) < MIN_WINDOW_TOKENS:
        problem = f"takes {used} of the model's {limit} tokens, which leaves no room for a window"
        raise invalid(longest.place, f"{problem}; shorten it", limit=limit)
    if chat.template and (shown := chat.template.spec.state) and shown.max_tokens:
        room = min(room, max(shown.max_tokens - EDGE_TOKENS, MIN_WINDOW_TOKENS))

    text, size = render(request.state), min(room, request.windows.max_tokens or room)
    windows = split_windows(text, lambda piece: len(chat.encode([piece])[0]), size)
    if len(spans := list(islice(windows, MAX_WINDOWS + 1))) > MAX_WINDOWS:
        problem = f"needs over {MAX_WINDOWS} windows of {size} tokens; send it in several requests"
        raise invalid("state", problem, limit=MAX_WINDOWS)
    shared_bytes = max(0, decoded.body_bytes - len(text.encode()))
    decoded.parts, decoded.answer_parts = [], partial(_answer_windows, spans)
    for start, end in spans:
        state = text[start:end] if len(spans) > 1 else request.state
        part_bytes = shared_bytes + len(text[start:end].encode())
        part = structs.replace(request, state=state, windows=None)
        decoded.parts.append(Decoded(decoded.task, part, part_bytes, part_bytes))


async def _answer_windows(
    spans: list[Span], decoded: Decoded[Any], answer: AnswerPart, context: RequestContext
) -> Response:
    started, request = time.perf_counter(), decoded.request
    parts = cast(list[Decoded[Any]], decoded.parts)
    replies = cast(list[Response], await FanOut(answer, parts, context, stop_on_error=True).run())
    diagnostics = [cast(Diagnostics, reply.diagnostics) for reply in replies]
    answered, details, rules = {}, {}, request.windows.combine
    for id, question in request.questions.items():
        rule = rules[id] if isinstance(rules, dict) else rules
        answered[id], window = combine(question, [reply.answers[id] for reply in replies], rule)
        answered[id].span, details[id] = spans[window], diagnostics[window].questions[id]
        if len(spans) > 1:  # a calibration was fitted and certified on whole states
            details[id].calibrated = None
            details[id].accept = None if details[id].accept is None else False
    return Response(
        model=replies[0].model,
        answers=answered,
        usage=Usage(
            sum(reply.usage.input_tokens for reply in replies),
            sum(reply.usage.output_tokens for reply in replies),
        ),
        diagnostics=structs.replace(
            diagnostics[0],
            total_latency_ms=round((time.perf_counter() - started) * 1000, 3),
            cached_tokens=sum(each.cached_tokens for each in diagnostics),
            questions=details,
            windows=len(spans),
        ),
    )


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
