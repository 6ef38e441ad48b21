"""The contract of a head, and the key under which a question finds its head."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from systemone.prompts.builder import option_texts, render
from systemone.protocol.schema import Choice, Question


class Content(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A question as the model reads it. The order of its options counts; its id does not."""

    type: str
    instructions: str
    options: tuple[str, ...]
    shortlist: int | None = None

    @classmethod
    def of(cls, question: Question) -> "Content":
        kind = str(question.__struct_config__.tag)
        shortlist = question.shortlist if isinstance(question, Choice) else None
        return cls(kind, render(question.instructions), tuple(option_texts(question)), shortlist)


class Prediction(Struct):
    probabilities: list[float]
    calibrated: bool | None = None
    accept: bool | None = None


class Head(Protocol):
    @property
    def digest(self) -> object:
        """Its part of the model's fingerprint, which changes whenever its predictions could."""

    def predict(self, outputs: Sequence[float], temperature: float | None = None) -> Prediction:
        """`outputs` are the engine's. `temperature` is the request's, and voids any guarantee."""
