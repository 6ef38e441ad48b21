"""What a call of the Python API sends: its questions or fields with their options, or labels."""

import enum
import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Protocol, TypeAlias

import msgspec

from systemone.inputs.pdf import Pdf
from systemone.protocol.errors import invalid
from systemone.protocol.fields import Extraction, ExtractOptions, Field
from systemone.protocol.schema import Choice, ChoiceAnswer, Question, Response, ScoreAnswer, Text
from systemone.sdk.backends import Backend
from systemone.sdk.encoding import Template, encode
from systemone.sdk.pdf import answer_pdf
from systemone.sdk.typed.classes import option_name
from systemone.sdk.typed.fields import TypedFields
from systemone.sdk.typed.questions import TypedQuestions, TypedResponse


class Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class PydanticModel(Protocol):
    def model_dump(self) -> dict[str, Any]: ...


# A path is a PDF's. A string is always text.
Document: TypeAlias = Pdf | os.PathLike[str]
State: TypeAlias = Text | Document | Dataclass | PydanticModel
Documents: TypeAlias = Iterable[str | dict[str, Any] | Dataclass | PydanticModel]
Questions: TypeAlias = Mapping[str, Question | Mapping[str, Any]]
Fields: TypeAlias = Mapping[str, Field | Mapping[str, Any]]
# A response, or its `decision_id`.
Decision: TypeAlias = str | Response | TypedResponse[Any]


class Call:
    def __init__(
        self,
        key: Literal["questions", "fields"],
        specs: Any,
        model: str | None,
        options: Mapping[str, Any],
    ) -> None:
        self.typed: TypedQuestions[Any] | TypedFields[Any] | None = None
        if isinstance(specs, type):
            self.typed = TypedQuestions(specs) if key == "questions" else TypedFields(specs)
        try:
            specs = self.typed.specs if self.typed else dict(specs)
        except (TypeError, ValueError) as error:
            remedy = f"give a dict of {key} by id, or a dataclass or a Pydantic model (the class)"
            raise invalid(key, f"is a {type(specs).__name__}; {remedy}") from error
        self.members = {key: specs, "model": model, **options}
        if (size := self.members.pop("shortlist", None)) is not None:
            self.members[key] = {name: _with_shortlist(it, size) for name, it in specs.items()}
        if not specs and model and key == "questions":  # a classifier has its own
            del self.members[key]
        if isinstance(rule := self.members.get("windows"), str):
            self.members["windows"] = {"combine": rule}
        if key == "fields":
            inner = sorted(self.members.keys() & ExtractOptions.__struct_fields__)
            self.members["options"] = {name: self.members.pop(name) for name in inner} or None

    async def template(self) -> Template:
        return Template(await encode(self.members))

    async def answer(self, backend: Backend, state: Any) -> Any:
        return self.read(await self.send(backend, state))

    async def send(self, backend: Backend, state: Any) -> Response | Extraction:
        if is_document(state):
            pdf = state if isinstance(state, Pdf) else Pdf(state)
            return await answer_pdf(backend, pdf, await self.template())
        return await backend.answer(await encode({"state": state, **self.members}))

    def read(self, reply: Any) -> Any:
        return self.typed.read(reply) if self.typed else reply


def _with_shortlist(question: Any, size: int) -> Any:
    """Only for a choice that has more options than that, and no shortlist of its own."""
    members = msgspec.to_builtins(question) if isinstance(question, Choice) else question
    match members:
        case {"type": "choice", "criteria": {**options}} if len(options) > size:
            return {"shortlist": size, **members}
    return question


def is_document(state: object) -> bool:
    return isinstance(state, Pdf | os.PathLike)


async def feedback_body(
    decision: Decision, labels: Mapping[str, Any], audit: bool, replace: bool
) -> bytes:
    if not isinstance(labels, Mapping):
        raise invalid("labels", "give a dict of the right label by question id")
    plain = {id: _plain_label(decision, id, label) for id, label in labels.items()}
    response = decision.response if isinstance(decision, TypedResponse) else decision
    decision_id = response.decision_id if isinstance(response, Response) else response
    if decision_id is None:
        problem = "is missing, as it is while `feedback.record` is off; a PDF has one in `by_page`"
        raise invalid("decision_id", problem)
    body = {"decision_id": decision_id, "labels": plain, "audit": audit}
    return await encode(body | {"replace": True} if replace else body)


def _plain_label(decision: Decision, id: str, label: Any) -> Any:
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
