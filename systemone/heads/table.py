"""Finds the head that answers a question."""

from collections.abc import Mapping, Sequence

from systemone.config.versioned import fingerprint
from systemone.heads.base import Content, Head
from systemone.heads.fitted import FittedQuestion
from systemone.heads.temperature import TemperatureHead
from systemone.protocol.schema import Question


class HeadTable:
    def __init__(
        self,
        default: Head,
        by_question: Mapping[Content, Head],
        questions: Sequence[FittedQuestion] = (),
    ) -> None:
        self.questions = questions
        self._default = default
        self._by_question = by_question

    def find(self, question: Question, temperature: float | None = None) -> Head:
        """`temperature` replaces the default head, for a question that has none of its own."""
        default = self._default if temperature is None else TemperatureHead(temperature)
        if not self._by_question:  # saves rendering the question
            return default
        return self._by_question.get(Content.of(question), default)

    def find_content(self, content: Content) -> Head:
        return self._by_question.get(content, self._default)

    def overridden(self, heads: Mapping[Content, Head]) -> "HeadTable":
        return HeadTable(self._default, {**self._by_question, **heads})

    def without_fitted(self) -> "HeadTable":
        return HeadTable(self._default, {})

    def fingerprint(self, base_fingerprint: str) -> str:
        digests = sorted((head.digest for head in self._by_question.values()), key=str)
        return fingerprint(base_fingerprint, self._default.digest, *digests)
