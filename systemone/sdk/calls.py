"""A call's questions or fields with its options: all that it sends but the state."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Protocol, TypeAlias

import msgspec

from systemone.inputs.pdf import Pdf
from systemone.protocol.errors import invalid
from systemone.protocol.fields import Extraction, ExtractOptions, Field
from systemone.protocol.schema import Choice, Question, Response, Text
from systemone.sdk.backends import Backend
from systemone.sdk.encoding import encode
from systemone.sdk.pdf.asking import answer_pdf
from systemone.sdk.templates import Template
from systemone.sdk.typed.fields import TypedFields
from systemone.sdk.typed.questions import TypedQuestions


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
