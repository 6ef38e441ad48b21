"""Writes the arguments of a `feedback` call as the body of its request."""

import enum
from collections.abc import Mapping
from typing import Any, TypeAlias

from systemone.protocol.errors import invalid
from systemone.protocol.schema import ChoiceAnswer, Response, ScoreAnswer
from systemone.sdk.encoding import encode
from systemone.sdk.typed.classes import option_name
from systemone.sdk.typed.questions import TypedResponse

# A response, or its `decision_id`.
Decision: TypeAlias = str | Response | TypedResponse[Any]


async def feedback_body(decision: Decision, labels: Mapping[str, Any], audit: bool) -> bytes:
    if not isinstance(labels, Mapping):
        raise invalid("labels", "give a dict of the right label by question id")
    plain = {id: _plain(decision, id, label) for id, label in labels.items()}
    response = decision.response if isinstance(decision, TypedResponse) else decision
    decision_id = response.decision_id if isinstance(response, Response) else response
    if decision_id is None:
        problem = "is missing, as it is while `feedback.record` is off; a PDF has one in `by_page`"
        raise invalid("decision_id", problem)
    return await encode({"decision_id": decision_id, "labels": plain, "audit": audit})


def _plain(decision: Decision, id: str, label: Any) -> Any:
    """A typed response is labelled with its class's values, which are in the options' order."""
    if isinstance(decision, TypedResponse) and label in (
        values := [*decision.probabilities.get(id, ())]
    ):
        answer = decision.response.answers.get(id)
        if isinstance(answer, ScoreAnswer):
            return values.index(label)
        if isinstance(answer, ChoiceAnswer):
            return list(answer.probabilities)[values.index(label)]
    if isinstance(label, enum.Enum):
        return option_name(label)
    return label.item() if hasattr(label, "item") else label  # a DataFrame's cell
