"""The context that resolves a relative date: the reference date, and the sentence's tense."""

import re
from collections.abc import Callable
from datetime import date
from typing import TypeAlias

from msgspec import Struct

from systemone.tasks.extract.mentions.base import normalize, one_of, pattern

SHIFTS = {"last": -1, "past": -1, "previous": -1, "this": 0, "next": 1, "following": 1}
SHIFT = f"(?P<shift>{one_of(SHIFTS)})"
# How far a sentence is searched for its tense, either way.
SENTENCE_CHARACTERS = 120

_PAST = pattern(
    "was|were|did|didn't|had|since|ago|paid|spent|sent|made|bought|took|got|came|went|lost|left"
    "|met|saw|broke|spoke|wrote|(?:order|charg|bill|receiv|arriv|plac|purchas|submitt|happen"
    "|start|end|open|clos|issu|sign|call|shipp|fail|crash|stopp|join)ed"
)
_FUTURE = pattern(
    "will|[a-z]+'ll|shall|should|can|need|want|due|deadline|expires?"
    "|scheduled|planned|expected|booked|moved|postponed"
)
# In a question. The first asks for a day that has passed, even in the present tense.
_ORIGIN = pattern("(?:issue|invoice|order|purchase|birth) date|date of (?:issue|purchase|birth)")
_DEADLINE = pattern(
    "by (?:when|wh[a-z]+ da[a-z]+)|latest|until|pay[a-z]*|deliver[a-z]*|arriv[a-z]*"
)
_SENTENCE_END = re.compile(r"[.?!]\s|\n")


class DateContext(Struct, frozen=True):
    today: date
    # The tense of a sentence that has none: the question's. None where that has none either.
    past: bool | None = None
    asks_for_deadline: bool = False
    # As in `Locale`.
    date_order: str | None = None

    @classmethod
    def of(cls, today: date, question: str) -> "DateContext":
        past = tense(question)
        if past is None and _ORIGIN.search(question):
            past = True
        deadline = past is False or (not past and bool(_DEADLINE.search(question)))
        return cls(today, past, deadline)

    def is_past(self, match: re.Match[str]) -> bool | None:
        """The words before the match decide, or else those after it."""
        text, (start, end) = match.string, match.span()
        before = _SENTENCE_END.split(text[max(0, start - SENTENCE_CHARACTERS) : start])[-1]
        after = _SENTENCE_END.split(text[end : end + SENTENCE_CHARACTERS])[0]
        return next((t for t in (tense(before), tense(after)) if t is not None), self.past)


# The day that a match stands for. Raises ValueError where there is no such day.
Rule: TypeAlias = Callable[[re.Match[str], DateContext], date]


def tense(words: str) -> bool | None:
    """True for the past and False for the future, by the last word that shows a tense."""
    marks = [
        (m.start(), regex is _PAST) for regex in (_PAST, _FUTURE) for m in regex.finditer(words)
    ]
    return max(marks)[1] if marks else None


def shift(match: re.Match[str], group: str = "shift") -> int:
    return SHIFTS.get(normalize(match[group]), 0)
