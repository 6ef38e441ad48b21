"""`choice` and `noul` fields, which are answered as the questions of a decision."""

from typing import TYPE_CHECKING

from msgspec import structs

from systemone.protocol import fields
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.schema import (
    Answer,
    Choice,
    ChoiceAnswer,
    Noul,
    NoulAnswer,
    Request,
    Usage,
)
from systemone.tasks.base import Decoded
from systemone.tasks.decide.task import DECIDE

if TYPE_CHECKING:
    from systemone.runtime.model_runtime import ModelRuntime


async def decide_fields(
    decoded: Decoded[fields.ExtractRequest], runtime: "ModelRuntime", context: RequestContext
) -> tuple[dict[str, fields.Value], Usage]:
    """Runs the decide task, so that a question's calibration applies to the field too."""
    request = decoded.request
    asked = {name: it for name, it in request.fields.items() if isinstance(it, Choice | Noul)}
    if not asked:
        return {}, Usage(0, 0)
    decision = Request(state=request.state or "", questions={**asked}, images=request.images)
    try:
        response = await DECIDE.run(
            Decoded(DECIDE, decision, decoded.body_bytes, decoded.text_bytes), runtime, context
        )
    except SystemOneError as error:
        detail = dict(error.detail or {})
        if not (place := detail.pop("place", "")).startswith("questions."):
            raise
        problem = error.message.removeprefix(f"{place}: ")
        raise invalid(place.replace("questions", "fields", 1), problem, **detail) from error
    assert response.diagnostics is not None
    values: dict[str, fields.Value] = {
        name: structs.replace(
            choice_value(response.answers[name]), calibrated=it.calibrated, accept=it.accept
        )
        for name, it in response.diagnostics.questions.items()
    }
    return values, response.usage


def choice_value(answer: Answer) -> fields.ChoiceValue | fields.NoulValue:
    if isinstance(answer, NoulAnswer):
        return fields.NoulValue(value=answer.noul >= 0.5, noul=answer.noul)
    assert isinstance(answer, ChoiceAnswer)
    return fields.ChoiceValue(
        value=answer.choice,
        choice=answer.choice,
        confidence=answer.confidence,
        probabilities=answer.probabilities,
    )
