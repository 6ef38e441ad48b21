"""What is recorded of a decision, and how a label names one of its options."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from secrets import token_hex

import msgspec
from msgspec import Struct, structs

from systemone.config.versioned import fingerprint
from systemone.heads.base import Content, Head
from systemone.protocol.errors import invalid, shorten
from systemone.protocol.feedback import Label, QuestionType, Reason
from systemone.protocol.messages import suggest
from systemone.protocol.schema import NONE_OPTION, Choice, Noul, Question
from systemone.service.feedback.sequential import OptionAudit

MAX_HINT_LENGTH = 300
ID_PATTERN = re.compile("dec_[0-9a-f]{32}")
RANDOM_DIGITS = 20

# Drawn many at a time, because a system call for each took 3% of a request's time.
_random_parts: list[str] = []
os.register_at_fork(after_in_child=_random_parts.clear)


def new_id(now: float) -> str:
    """The time in milliseconds, so that ids sort by age, and then 80 random bits."""
    try:
        return first_id_at(now) + _random_parts.pop()
    except IndexError:
        digits = token_hex(100 * RANDOM_DIGITS)
        _random_parts.extend(re.findall("." * RANDOM_DIGITS, digits))
        return new_id(now)


def first_id_at(time: float) -> str:
    """Sorts after the ids of all earlier decisions, and before the others."""
    return f"dec_{max(0, int(time * 1000)):012x}"


def time_of(decision_id: str) -> datetime:
    return datetime.fromtimestamp(int(decision_id[4:16], 16) / 1000, UTC)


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


class QuestionSet(Struct, frozen=True):
    id: int
    json: str

    @classmethod
    def of(cls, questions: list[RecordedQuestion]) -> "QuestionSet":
        encoded = msgspec.json.encode(questions)
        id = int.from_bytes(hashlib.sha256(encoded).digest()[:8], signed=True)
        return cls(id, encoded.decode())


class RecordedHead(Struct, frozen=True):
    digest: str
    name: str
    file: str
    content: Content
    max_error: float | None
    options: list[OptionAudit] = []

    @classmethod
    def of(cls, it: Head) -> "RecordedHead":
        max_error = it.threshold.max_error if it.threshold else None
        return cls(it.digest, it.id, it.file, it.content, max_error)

    @classmethod
    def answering(cls, head: Head, question: Question) -> "RecordedHead":
        """With its options' figures. Only the question has the names that labels use."""
        asked, texts = RecordedQuestion.of(head.id, question), Content.of(question).options
        options = []
        for it in head.threshold.bounds if head.threshold else ():
            is_choice, text = asked.type == "choice", head.content.options[it.option]
            label = asked.label_of(texts.index(text) if is_choice else it.option)
            options.append(OptionAudit(it.figure, label, it.minimum))
        return structs.replace(cls.of(head), options=options)

    @property
    def question(self) -> str:
        return fingerprint(self.name, question_digest(self.content))


class FittedAnswer(Struct, gc=False):
    # Its place in the request.
    question: int
    head: RecordedHead
    accepted: bool
    # Why it waits for a label, and then its likeliest options' indices and probabilities.
    reason: Reason | None = None
    likeliest: Sequence[tuple[int, float]] = ()


class Record(Struct, gc=False):
    id: str
    account: int
    questions: QuestionSet
    # The index of each question's likeliest option.
    answers: list[int]
    # As JSON.
    state: str | None = None
    fitted: Sequence[FittedAnswer] = ()
    # Roughly what it takes in memory while it waits to be written.
    memory: int = 1000
