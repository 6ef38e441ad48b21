"""A decision while calibrations or classifiers are loaded: each question finds its own."""

from collections import Counter
from typing import TYPE_CHECKING, TypeAlias, cast

from msgspec import structs

from systemone.heads.fitted import FittedQuestion
from systemone.heads.matching import NearMiss, in_fitted_order
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import invalid
from systemone.protocol.schema import Request, Response
from systemone.tasks.base import Decoded
from systemone.tasks.decide import answers
from systemone.tasks.decide.cascade import decide_with_classifiers

if TYPE_CHECKING:
    from systemone.service.fitted import FittedSet
    from systemone.service.model import Model

Matches: TypeAlias = dict[str, FittedQuestion]


def match_questions(request: Request, fitted: "FittedSet", model: str) -> Matches:
    has_images = bool(request.images)
    found = (
        (i, fitted.find(model, q, has_images=has_images)) for i, q in request.questions.items()
    )
    return {id: it for id, it in found if it is not None}


class NearMisses:
    """Finds and counts the questions that all but match a fitted one, and so have no guarantee."""

    def __init__(self, *, refuse: bool) -> None:
        # By the file and the id of the fitted question.
        self.counts: Counter[tuple[str, str]] = Counter()
        self._refuse = refuse

    def check(
        self, request: Request, matches: Matches, fitted: "FittedSet", model: str
    ) -> dict[str, NearMiss]:
        misses = {}
        for id, question in request.questions.items():
            if id not in matches and (miss := fitted.near_miss(model, id, question)):
                misses[id] = miss
                self.counts[miss.fitted.file, miss.fitted.id] += 1
                if self._refuse:
                    remedy = 'ask it as it was fitted, or send "raw": true'
                    raise invalid(f"questions.{id}", f"{miss}; {remedy}", near_miss=miss.fitted.id)
        return misses


async def decide_with_fitted(
    decoded: Decoded[Request],
    matches: Matches,
    fitted: "FittedSet",
    model: "Model",
    context: RequestContext,
) -> Response:
    """Asks each choice in its fitted order, and replies in the caller's."""
    given = decoded.request.questions
    ordered = {id: in_fitted_order(given[id], it.content) for id, it in matches.items()}
    if reordered := {id: it for id, it in ordered.items() if it is not given[id]}:
        request = structs.replace(decoded.request, questions=given | reordered)
        decoded = structs.replace(decoded, request=request)
    if fitted.classifiers.loaded:
        response = await decide_with_classifiers(decoded, matches, fitted, model, context)
    else:
        response = cast(Response, await model.answer(decoded, context, fitted.heads(model)))
    for id in reordered:
        answers.in_order_of(given[id], response.answers[id])
    return response
