"""A choice among many options: an encoder picks the candidates, and the model reads only those."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike

from systemone.config.versioned import fingerprint
from systemone.engines.base import Vectors
from systemone.heads.base import Content, Prediction
from systemone.heads.calibration.maps import Floats
from systemone.heads.logits import softmax
from systemone.prompts.builder import render
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import invalid
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Choice, ChoiceAnswer, Question, Request, Response
from systemone.tasks.base import Decoded
from systemone.tasks.decide import answers
from systemone.tasks.decide.similarity import SCALE

if TYPE_CHECKING:
    from systemone.service.model_runtime import ModelRuntime

# The model's probabilities are mixed with this share of a uniform distribution, which bounds how
# far an overconfident model can overrule the encoder.
SMOOTHING = 0.02


class Similarities(Struct):
    # By question id: the cosine between the state and each option.
    cosines: dict[str, Vectors]
    encoder_fingerprint: str


Compare: TypeAlias = Callable[[str, Mapping[str, Choice], RequestContext], Awaitable[Similarities]]


class _RawHead:
    """The model's own probabilities. The question's head applies to the combined logits."""

    digest = "raw"

    def predict(self, outputs: Sequence[float], temperature: float | None = None) -> Prediction:
        return Prediction(softmax(outputs, 1.0))


def shortlist_size(question: Question, limits: Limits) -> int | None:
    """The question's own size, or else the server's for a choice with more options than that."""
    if not isinstance(question, Choice):
        return None
    by_setting = 0 < limits.shortlist < len(question.criteria)
    return question.shortlist or (limits.shortlist if by_setting else None)


def with_longest_options(questions: dict[str, Question], limits: Limits) -> dict[str, Question]:
    """The questions with the shortlists that would make the longest prompts."""
    longest = dict(questions)
    for id, question in questions.items():
        if isinstance(question, Choice) and (size := shortlist_size(question, limits)):
            options = sorted(question.criteria.items(), key=lambda it: -len(it[0] + render(it[1])))
            longest[id] = structs.replace(question, criteria=dict(options[:size]))
    return longest


def needs_shortlist(request: object, limits: Limits) -> bool:
    return isinstance(request, Request) and any(
        shortlist_size(question, limits) for question in request.questions.values()
    )


async def decide_with_shortlist(
    decoded: Decoded[Request], runtime: "ModelRuntime", compare: Compare, context: RequestContext
) -> Response:
    started, request = time.perf_counter(), decoded.request
    sizes = {id: shortlist_size(it, runtime.limits) for id, it in request.questions.items()}
    choices = {
        id: it for id, it in request.questions.items() if sizes[id] and isinstance(it, Choice)
    }
    if not (state := render(request.state)).strip():
        raise invalid("state", "is empty, and a shortlist is picked by the state's text")
    similar = await compare(state, choices, context)

    candidates, narrowed = {}, {}
    for id, question in choices.items():
        options = list(question.criteria.items())
        candidates[id] = np.argsort(-similar.cosines[id], kind="stable")[: sizes[id]]
        criteria = dict(options[index] for index in candidates[id])
        narrowed[id] = structs.replace(question, criteria=criteria, shortlist=sizes[id])
    raw = runtime.heads.overridden({Content.of(it): _RawHead() for it in narrowed.values()})
    asked = structs.replace(request, questions=request.questions | narrowed)
    response: Response = await decoded.task.run(
        structs.replace(decoded, request=asked), structs.replace(runtime, heads=raw), context
    )

    diagnostics = response.diagnostics
    assert diagnostics is not None
    for id, question in choices.items():
        chosen = answers.probabilities_of(narrowed[id], response.answers[id])
        logits = combine(
            similar.cosines[id], candidates[id], chosen, runtime.entry.shortlist_weight
        )
        # The default head divides by the model's temperature, which is not meant for these logits.
        logits *= runtime.entry.temperature
        prediction = runtime.heads.find(question).predict(logits.tolist(), request.temperature)
        answer = response.answers[id] = answers.answer(question, prediction.probabilities)
        assert isinstance(answer, ChoiceAnswer)
        answer.shortlist = list(narrowed[id].criteria)
        detail = diagnostics.questions[id]
        detail.calibrated, detail.accept = prediction.calibrated, prediction.accept
    diagnostics.total_latency_ms = round((time.perf_counter() - started) * 1000, 3)
    diagnostics.fingerprint = fingerprint(
        diagnostics.fingerprint, similar.encoder_fingerprint, runtime.entry.shortlist_weight
    )
    return response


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
