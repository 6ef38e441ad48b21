"""A choice among many options: an encoder picks the candidates, and the model reads only those."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from systemone.engines.base import Vectors
from systemone.heads.logits import softmax
from systemone.heads.maps import Floats
from systemone.prompts.builder import render
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import invalid
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Choice, Question, Request
from systemone.tasks.base import ModelHandle
from systemone.tasks.scorers.base import Scorer, Scores
from systemone.tasks.scorers.encoders import SCALE

# The model's probabilities are mixed with this share of a uniform distribution, which bounds how
# far an overconfident model can overrule the encoder.
SMOOTHING = 0.02


def size_for(question: Question, limits: Limits) -> int | None:
    """The question's own size, or else the server's for a choice with more options than that."""
    if not isinstance(question, Choice):
        return None
    by_setting = 0 < limits.shortlist < len(question.criteria)
    return question.shortlist or (limits.shortlist if by_setting else None)


def with_longest_options(questions: dict[str, Question], limits: Limits) -> dict[str, Question]:
    """The questions with the shortlists that would make the longest prompts."""
    longest = dict(questions)
    for id, question in questions.items():
        if isinstance(question, Choice) and (size := size_for(question, limits)):
            options = sorted(question.criteria.items(), key=lambda it: -len(it[0] + render(it[1])))
            longest[id] = structs.replace(question, criteria=dict(options[:size]))
    return longest


def sizes(request: Request, limits: Limits) -> dict[str, int]:
    """By id, for the questions that have a shortlist."""
    return {id: size for id, it in request.questions.items() if (size := size_for(it, limits))}


async def score(
    request: Request,
    sizes: Mapping[str, int],
    scorer: Scorer,
    encoder: ModelHandle,
    text_bytes: int,
    context: RequestContext,
) -> Scores:
    if not (state := render(request.state)).strip():
        raise invalid("state", "is empty, and a shortlist is picked by the state's text")
    cosines, candidates, narrowed = {}, {}, {}
    async with encoder.use("decide", context) as embedder:
        (vector,) = await embedder.embed(state, context)
        for id, size in sizes.items():
            choice = request.questions[id]
            assert isinstance(choice, Choice)
            vectors = await embedder.embed_options(choice, f"questions.{id}.criteria", context)
            cosines[id], options = vectors @ vector, list(choice.criteria.items())
            candidates[id] = np.argsort(-cosines[id], kind="stable")[:size]
            criteria = dict(options[index] for index in candidates[id])
            narrowed[id] = structs.replace(choice, criteria=criteria)

    asked = structs.replace(request, questions=request.questions | narrowed)
    scores, entry = await scorer.score(asked, text_bytes, context), scorer.entry
    for id, choice in narrowed.items():
        own = scores.questions[id]
        chosen = softmax(own.logits, 1.0)
        logits = combine(cosines[id], candidates[id], chosen, entry.shortlist_weight)
        # The model's temperature will divide these logits, and is not meant for them.
        own.logits, own.temperature = (logits * entry.temperature).tolist(), entry.temperature
        own.shortlist = list(choice.criteria)
    scores.fingerprint_parts = embedder.identity.base_fingerprint, entry.shortlist_weight
    return scores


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
