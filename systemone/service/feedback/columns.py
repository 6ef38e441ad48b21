"""Which column of an export a recorded question's labels go to, and how they are written."""

import logging
from collections import Counter
from collections.abc import Mapping

from systemone.protocol.errors import shorten
from systemone.protocol.schema import NONE_OPTION, Question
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
        # The labels of each column and option that the wanted question lacks.
        self._retired: Counter[tuple[str, str]] = Counter()
        # The labels of each wanted name that were given for other words.
        self._reworded: Counter[str] = Counter()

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
        """None if the label says that no option fits. Any other is written as it was given."""
        if option is None:
            return None
        text, options = question.options[option], self._wanted.get(column, question).options
        if text not in options:
            if text == NONE_OPTION:
                return None
            self._retired[column, text] += 1
        return str(option) if question.type == "score" and options.count(text) > 1 else text

    def leave_out(self, question: RecordedQuestion) -> None:
        """Counts a label of a question that has no column."""
        self._reworded.update({question.id, question.name} & self._wanted.keys())

    def log_surprises(self) -> None:
        for name in self._namesakes:
            log.warning(
                "The name `%s` is taken, so some questions' columns have a number after it. "
                "Pick the questions with --questions",
                shorten(name),
            )
        for (column, option), count in self._retired.items():
            log.warning(
                "%d labels of `%s` are `%s`, which is no longer an option. They are written as "
                "they were given: replace them with its new name, or empty those cells",
                *(count, shorten(column), shorten(option)),
            )
        for name, count in self._reworded.items():
            log.warning(
                "%d labels of `%s` are left out, since it then had other instructions, sides or "
                "levels. An export without --questions has them",
                *(count, shorten(name)),
            )

    def _match(self, question: RecordedQuestion) -> str | None:
        same = [it for it in self._wanted.values() if it.digest == question.digest]
        by_name = (it.id for it in same if it.id in (question.id, question.name))
        by_options = (it.id for it in same if set(it.options) == set(question.options))
        return next(by_name, None) or next(by_options, None)
