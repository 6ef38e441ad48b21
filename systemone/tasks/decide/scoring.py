"""From questions to their logits on one model: comparisons first, then a shortlist, then it."""

from collections.abc import Mapping
from functools import partial

from msgspec import structs

from systemone.heads.base import Head
from systemone.heads.matching import in_fitted_order
from systemone.protocol.context import RequestContext
from systemone.protocol.schema import Request
from systemone.tasks.base import Decoded, ModelHandle, Snapshot
from systemone.tasks.decide import rules, shortlist, windows
from systemone.tasks.scorers.base import Scores, Tokens


async def score(
    model: ModelHandle,
    heads: Mapping[str, Head | None],
    decoded: Decoded[Request],
    snapshot: Snapshot,
    context: RequestContext,
) -> tuple[Scores, list[object]]:
    """Asks the questions that `heads` names, each in the order that its head was fitted in.

    Also returns their parts of the reply's fingerprint, which never depend on the state.
    """
    request, size = decoded.request, decoded.text_bytes
    if any(heads.values()) or len(heads) < len(request.questions):
        asked = {id: in_fitted_order(request.questions[id], it) for id, it in heads.items()}
        request = structs.replace(request, questions=asked)
    # A raw request gets the logits that a calibration is fitted on.
    unfitted = set() if request.raw else {id for id, head in heads.items() if head is None}
    async with model.use("decide", context) as scorer:
        evaluated = {}
        if rules.may_be_object(request.state) and any(
            map(rules.may_compare, request.questions.values())
        ):
            evaluate = partial(rules.evaluate, request, marks=scorer.reads_marks)
            evaluated = await scorer.scheduler.workers.run(evaluate, size, context)
        plans = shortlist.plan(request, unfitted, model) if scorer.reads_shortlists else {}
        parts = scorer.fingerprint_parts(request, unfitted)
        if evaluated:
            left = request.questions | {id: it.asked for id, it in evaluated.items()}
            request = structs.replace(request, questions={id: it for id, it in left.items() if it})

        read = partial(scorer.score, unfitted=unfitted, text_bytes=size, context=context)
        encoder = snapshot.shortlist_encoder
        with windows.suggested(scorer):
            if not request.questions:
                scores = Scores({}, Tokens())
            elif plans:
                scores = await shortlist.score(read, request, plans, model, encoder, context)
            else:
                scores = await read(request)
    for id, evaluation in evaluated.items():
        scores.questions[id] = evaluation.expand(scores.questions.get(id))
    return scores, [
        *parts,
        *await shortlist.fingerprint_parts(plans, model.entry, encoder, context),
    ]
