"""Asks a decision again, with its options reversed and with an empty state."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec import structs

from systemone.heads.base import Head
from systemone.protocol.context import RequestContext
from systemone.protocol.schema import Choice, Inspection, Noul, Question, Request
from systemone.tasks.base import Decoded
from systemone.tasks.decide import answers
from systemone.tasks.decide.answers import Outcomes
from systemone.tasks.scorers.base import Transcript

# The request, and its two variations.
READINGS = 3
# Answers whose probabilities are all this close count as the same.
SAME_WITHIN = 0.05
# A probability that moves by more than this depends on the order, even if the answer stays.
MOVED_BY = 0.25


def reversed_options(question: Question) -> Question:
    """A noul's sides and a score's levels change places, so their probabilities do too."""
    criteria: Any = question.criteria
    if isinstance(question, Noul):
        sides = criteria or {}
        criteria = {"true": sides.get("false") or "No", "false": sides.get("true") or "Yes"}
    else:
        criteria = (
            dict(reversed(criteria.items())) if isinstance(question, Choice) else criteria[::-1]
        )
    return structs.replace(question, criteria=criteria)


async def inspect(
    answer: Callable[[Decoded[Request], RequestContext], Awaitable[Outcomes]],
    outcomes: Outcomes,
    heads: Mapping[str, Head],
    decoded: Decoded[Request],
    context: RequestContext,
) -> None:
    """Gives each of `outcomes` its inspection. A question with a head has one order only."""
    request = structs.replace(decoded.request, inspect=None)
    turned = {id: reversed_options(it) for id, it in request.questions.items() if id not in heads}
    # A shortlist cannot be picked by no text at all.
    is_narrowed = any(getattr(it.answer, "shortlist", None) for it in outcomes.questions.values())
    variations = (
        structs.replace(request, questions=request.questions | turned),
        structs.replace(request, state="." if is_narrowed else "", images=None),
    )
    in_reverse, stateless = [
        await answer(structs.replace(decoded, request=it), context) for it in variations
    ]
    outcomes.tokens += in_reverse.tokens + stateless.tokens
    for id, question in request.questions.items():
        outcome, empty = outcomes.questions[id], stateless.questions[id].answer
        backwards = answers.probabilities_of(
            turned.get(id, question), in_reverse.questions[id].answer
        )
        if id in turned:
            backwards.reverse()
        given = answers.probabilities_of(question, outcome.answer)
        transcript = outcomes.transcripts.get(id, Transcript([]))
        outcome.detail.inspection = Inspection(
            transcript.texts,
            answers.answer(question, backwards),
            empty,
            transcript.next_tokens,
            _warning(given, backwards, answers.probabilities_of(question, empty)),
        )


def _warning(given: list[float], backwards: list[float], empty: list[float]) -> str | None:
    def distance(other: list[float]) -> float:
        return max(abs(one - two) for one, two in zip(given, other, strict=True))

    flips = (
        given.index(max(given)) != backwards.index(max(backwards)) and distance(backwards) > 1e-6
    )
    faults = {
        "depends on the order of the options": flips or distance(backwards) > MOVED_BY,
        "does not depend on the state": len(given) > 1 and distance(empty) < SAME_WITHIN,
    }
    found = [fault for fault, is_found in faults.items() if is_found]
    return f"The answer {', and '.join(found)}." if found else None
