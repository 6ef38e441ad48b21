"""`choice` and `noul` fields, which are answered as the questions of a decision."""

from typing import TYPE_CHECKING

from systemone.heads.base import Content
from systemone.heads.matching import QuestionIndex, in_fitted_order
from systemone.protocol import fields
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.schema import (
    Answer,
    Choice,
    ChoiceAnswer,
    Noul,
    NoulAnswer,
    Question,
    Request,
    Usage,
)
from systemone.tasks.base import Decoded
from systemone.tasks.decide.answers import in_order_of
from systemone.tasks.decide.task import DECIDE

if TYPE_CHECKING:
    from systemone.service.model_runtime import ModelRuntime


async def decide_fields(
    decoded: Decoded[fields.ExtractRequest], runtime: "ModelRuntime", context: RequestContext
) -> tuple[dict[str, fields.Value], Usage]:
    """Runs the decide task, so that a question's calibration applies to the field too."""
    request = decoded.request
    asked = {name: it for name, it in request.fields.items() if isinstance(it, Choice | Noul)}
    if not asked:
        return {}, Usage(0, 0)
    calibrated = QuestionIndex(runtime.heads.questions)
    decision = Request(
        state=request.state or "",
        questions={name: _as_calibrated(it, calibrated) for name, it in asked.items()},
        images=request.images,
        temperature=request.temperature,
    )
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
        name: choice_value(
            in_order_of(asked[name], response.answers[name]), it.calibrated, it.accept
        )
        for name, it in response.diagnostics.questions.items()
    }
    return values, response.usage


def choice_value(
    answer: Answer, calibrated: bool | None = None, accept: bool | None = None
) -> fields.ChoiceValue | fields.NoulValue:
    if isinstance(answer, NoulAnswer):
        is_true = answer.noul >= 0.5
        return fields.NoulValue(
            value=is_true, noul=answer.noul, calibrated=calibrated, accept=accept
        )
    assert isinstance(answer, ChoiceAnswer)
    return fields.ChoiceValue(
        value=answer.choice,
        choice=answer.choice,
        confidence=answer.confidence,
        probabilities=answer.probabilities,
        calibrated=calibrated,
        accept=accept,
    )


def _as_calibrated(question: Question, calibrated: QuestionIndex) -> Question:
    found = calibrated.find(Content.of(question))
    return in_fitted_order(question, found.content) if found else question
