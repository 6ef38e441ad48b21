"""A choice among many options: an encoder picks the candidates, and the model reads only those."""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike

from systemone.config.catalog import DefaultShortlist, Entry
from systemone.engines.base import Vectors
from systemone.heads.logits import softmax
from systemone.heads.maps import Floats
from systemone.prompts.builder import render
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import check_count
from systemone.protocol.errors import invalid
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Choice, Question, Request
from systemone.tasks.base import ModelHandle
from systemone.tasks.scorers.base import Scores
from systemone.tasks.scorers.encoders import SCALE

# The model's probabilities are mixed with this share of a uniform distribution, which bounds how
# far an overconfident model can overrule the encoder.
SMOOTHING = 0.02


class Narrowing(Struct):
    size: int
    # None for a shortlist that the request or a setting asks for.
    default: DefaultShortlist | None = None


def size_for(question: Question, limits: Limits) -> int | None:
    """The question's own size, or else the server's for a choice with more options than that."""
    if not isinstance(question, Choice):
        return None
    if question.shortlist is not None:
        return question.shortlist or None
    return limits.shortlist if 0 < limits.shortlist < len(question.criteria) else None


def plan(request: Request, unfitted: Collection[str], model: ModelHandle) -> dict[str, Narrowing]:
    """By id, for the questions that have a shortlist."""
    plans, default = {}, model.entry.shortlist if model.limits.narrows else None
    for id, question in request.questions.items():
        if size := size_for(question, model.limits):
            plans[id] = Narrowing(size)
        elif not (default and id in unfitted and isinstance(question, Choice)):
            continue
        elif question.shortlist is None and len(question.criteria) > default.above:
            plans[id] = Narrowing(default.size, default)
    return plans


def with_longest_options(request: Request, model: ModelHandle) -> Request:
    """The request with the shortlists that would make the longest prompts."""
    longest = dict(request.questions)
    for id, own in plan(request, () if request.raw else longest, model).items():
        choice = longest[id]
        assert isinstance(choice, Choice)
        options = sorted(choice.criteria.items(), key=lambda it: -len(it[0] + render(it[1])))
        longest[id] = structs.replace(choice, criteria=dict(options[: own.size]))
    return structs.replace(request, questions=longest)


async def score(
    read: Callable[[Request], Awaitable[Scores]],
    request: Request,
    plans: Mapping[str, Narrowing],
    model: ModelHandle,
    encoder: ModelHandle,
    context: RequestContext,
) -> Scores:
    """`read` is the model, which gets the request with only the candidates of each choice."""
    choices = {
        id: it for id, it in request.questions.items() if id in plans and isinstance(it, Choice)
    }
    entry, state = model.entry, render(request.state) if choices else ""
    if request.images or not state.strip():
        # An encoder reads only text, so by default the model reads every option.
        for id in filter(lambda id: plans[id].default, choices):
            count, limit = len(choices[id].criteria), model.limits.choice_options
            check_count(f"questions.{id}.criteria", count, limit, "options")
        choices = {id: it for id, it in choices.items() if not plans[id].default}
    if not choices:
        return await read(request)
    if not state.strip():
        raise invalid("state", "is empty, and a shortlist is picked by the state's text")
    cosines, candidates, narrowed = {}, {}, {}
    async with encoder.use("decide", context) as embedder:
        (vector,) = await embedder.embed(state, context)
        for id, choice in choices.items():
            vectors = await embedder.embed_options(choice, f"questions.{id}.criteria", context)
            cosines[id], options = vectors @ vector, list(choice.criteria.items())
            candidates[id] = np.argsort(-cosines[id], kind="stable")[: plans[id].size]
            criteria = dict(options[index] for index in candidates[id])
            narrowed[id] = structs.replace(choice, criteria=criteria)

    scores = await read(structs.replace(request, questions=request.questions | narrowed))
    for id, choice in narrowed.items():
        own, default = scores.questions[id], plans[id].default
        chosen = softmax(own.logits, 1.0)
        logits = combine(cosines[id], candidates[id], chosen, entry.shortlist_weight)
        # The model's temperature will divide these logits, and is not meant for them.
        temperature = entry.temperature_for(Choice)
        own.logits = (logits * temperature).tolist()
        own.temperature = temperature * (default.temperature if default else 1)
        if not default or len(choice.criteria) < len(logits):
            own.shortlist = list(choice.criteria)
    return scores


async def fingerprint_parts(
    plans: Mapping[str, Narrowing], entry: Entry, encoder: ModelHandle, context: RequestContext
) -> list[object]:
    if not plans:
        return []
    async with encoder.use("decide", context) as embedder:
        parts: list[object] = [embedder.identity.base_fingerprint, entry.shortlist_weight]
    return [*parts, entry.shortlist] if any(it.default for it in plans.values()) else parts


def combine(
    cosines: Vectors, candidates: ArrayLike, chosen: Sequence[float], weight: float
) -> Floats:
    """A logit for every option: the encoder's, plus the model's weighted log-probability.

    An option that was not read counts as the model's least likely, so it never wins.
    """
    votes = [math.log((1 - SMOOTHING) * p + SMOOTHING / len(chosen)) for p in chosen]
    logprobs = np.full(len(cosines), min(votes))
    logprobs[np.asarray(candidates)] = votes
    logits: Floats = SCALE * cosines.astype(np.float64) + weight * logprobs
    return logits
