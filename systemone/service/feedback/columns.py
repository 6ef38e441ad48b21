"""Which column of an export a recorded question's labels go to, and how they are written."""

import logging
from collections import Counter
from collections.abc import Mapping

from systemone.protocol.errors import shorten
from systemone.protocol.schema import Question
from systemone.service.feedback.questions import RecordedQuestion

log = logging.getLogger(__name__)


class LabelColumns:
    """A choice keeps its column when its options change. Other changes make another question."""

    def __init__(self, wanted: Mapping[str, Question] | None) -> None:
        """With `wanted`, there is a column for each of those questions, and for no other."""
        self._wanted = {id: RecordedQuestion.of(id, it) for id, it in (wanted or {}).items()}
        self._by_question: dict[tuple[str, str], str] = {}
        self._namesakes: Counter[str] = Counter()
        self._taken = {"state"}

    @property
    def names(self) -> list[str]:
        return list(self._wanted or self._by_question.values())

    def add(self, question: RecordedQuestion) -> str | None:
        if self._wanted:
            return self._match(question)
        key, name = (question.name, question.digest), question.name
        if key not in self._by_question:
            while name in self._taken:
                self._namesakes[question.name] += 1
                name = f"{question.name}_{self._namesakes[question.name] + 1}"
            self._taken.add(name)
            self._by_question[key] = name
        return self._by_question[key]

    def cell(self, column: str, question: RecordedQuestion, option: int | None) -> str | None:
        """None if no option fits, as is also so of one that the wanted question no longer has."""
        if option is None:
            return None
        text, options = question.options[option], self._wanted.get(column, question).options
        if text not in options:
            return None
        return str(option) if question.type == "score" and options.count(text) > 1 else text

    def log_surprises(self) -> None:
        for name in self._namesakes:
            log.warning(
                "The name `%s` is taken, so some questions' columns have a number after it. "
                "Pick the questions with --questions",
                shorten(name),
            )

    def _match(self, question: RecordedQuestion) -> str | None:
        same = [it for it in self._wanted.values() if it.digest == question.digest]
        by_name = (it.id for it in same if it.id in (question.id, question.name))
        by_options = (it.id for it in same if set(it.options) == set(question.options))
        return next(by_name, None) or next(by_options, None)
