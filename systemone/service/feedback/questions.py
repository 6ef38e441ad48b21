"""What is recorded of a question, and how a label names one of its options."""

import json

import msgspec
from msgspec import Struct

from systemone.config.versioned import fingerprint
from systemone.heads.base import Content
from systemone.protocol.errors import invalid, shorten
from systemone.protocol.feedback import Label, QuestionType
from systemone.protocol.messages import suggest
from systemone.protocol.schema import NONE_OPTION, Choice, Noul, Question

MAX_HINT_LENGTH = 300


class RecordedQuestion(Struct, frozen=True):
    """Instructions and descriptions may hold private text, so only their digest is kept."""

    # The request's id for it.
    id: str
    # The id that it was fitted under, or else the request's.
    name: str
    type: QuestionType
    # A noul's `true` and `false`, a choice's names, or a score's levels.
    options: list[str]
    digest: str

    @classmethod
    def of(cls, id: str, question: Question, name: str | None = None) -> "RecordedQuestion":
        content = Content.of(question)
        name, digest = name or id, question_digest(content)
        if isinstance(question, Noul):
            return cls(id, name, "noul", ["true", "false"], digest)
        if isinstance(question, Choice):
            return cls(id, name, "choice", list(question.criteria), digest)
        return cls(id, name, "score", list(content.options), digest)

    def label_of(self, option: int | None) -> Label:
        if option is None or self.type == "score":
            return option
        return option == 0 if self.type == "noul" else self.options[option]

    def option_of(self, label: Label) -> int | None:
        if label is None:
            return self.options.index(NONE_OPTION) if NONE_OPTION in self.options else None
        if self.type == "score" and type(label) is int and 0 <= label < len(self.options):
            return label
        # OpenAI's choices may be booleans, and beside those a string's name is its JSON.
        as_json = json.dumps(label, ensure_ascii=False)
        for spelling in (as_json, label) if label in ("true", "false") else (label, as_json):
            if self.options.count(spelling) == 1:  # type: ignore[arg-type]
                return self.options.index(str(spelling))
        problem = f"{shorten(as_json)} is not an option; {self._hint(str(label))}"
        raise invalid(f"labels.{self.id}", f"{problem} (or null if no option fits)")

    def _hint(self, label: str) -> str:
        if self.type == "noul":
            return "use true or false"
        if self.type == "score":
            return f"use a level's text, or its index from 0 to {len(self.options) - 1}"
        return shorten(suggest(label, self.options), MAX_HINT_LENGTH)


def question_digest(content: Content) -> str:
    """A choice stays the same question when it gains an option, and its labels stay right."""
    options = () if content.type == "choice" else content.options
    return fingerprint(content.type, content.instructions, options)


decode_questions = msgspec.json.Decoder(list[RecordedQuestion]).decode
