"""`choice` and `noul` fields, which are answered as the questions of a decision."""

from systemone.heads.matching import in_fitted_order
from systemone.heads.store import ModelHeads
from systemone.protocol import fields
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.schema import (
    Answer,
    Choice,
    ChoiceAnswer,
    Noul,
    NoulAnswer,
    QuestionDiagnostics,
    Request,
)
from systemone.tasks.base import Decoded
from systemone.tasks.decide.answers import apply_head
from systemone.tasks.scorers.base import Scorer, Scores, Tokens


async def decide_fields(
    decoded: Decoded[fields.ExtractRequest],
    scorer: Scorer,
    loaded: ModelHeads,
    context: RequestContext,
) -> tuple[dict[str, fields.Value], Scores]:
    """A question's calibration applies to the field too."""
    request = decoded.request
    given = {name: it for name, it in request.fields.items() if isinstance(it, Choice | Noul)}
    if not given:
        return {}, Scores({}, Tokens())
    heads = {name: loaded.find(question) for name, question in given.items()}
    asked = {name: in_fitted_order(question, heads[name]) for name, question in given.items()}
    unfitted = [name for name in given if not (heads[name] or request.raw)]
    decision = Request(state=request.state or "", questions=asked, images=request.images)
    try:
        scores = await scorer.score(decision, unfitted, decoded.text_bytes, context)
    except SystemOneError as error:
        detail = dict(error.detail or {})
        if not (place := detail.pop("place", "")).startswith("questions."):
            raise
        problem = error.message.removeprefix(f"{place}: ")
        raise invalid(place.replace("questions", "fields", 1), problem, **detail) from error
    values: dict[str, fields.Value] = {}
    for name, question in given.items():
        outcome = apply_head(question, scores.questions[name], heads[name], request)
        values[name] = choice_value(outcome.answer, outcome.detail)
    return values, scores


def choice_value(
    answer: Answer, detail: QuestionDiagnostics | None = None
) -> fields.ChoiceValue | fields.NoulValue:
    judged = {key: getattr(detail, key) for key in ("calibrated", "accept", "reason") if detail}
    if isinstance(answer, NoulAnswer):
        is_true = answer.noul >= 0.5
        return fields.NoulValue(value=is_true, noul=answer.noul, **judged)
    assert isinstance(answer, ChoiceAnswer)
    return fields.ChoiceValue(
        value=answer.choice,
        choice=answer.choice,
        confidence=answer.confidence,
        probabilities=answer.probabilities,
        **judged,
    )
