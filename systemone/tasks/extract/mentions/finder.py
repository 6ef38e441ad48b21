"""Finds a state's mentions of each type."""

import functools
from typing import Any

from systemone.tasks.extract.mentions.base import Mention, ascii_digits
from systemone.tasks.extract.mentions.context import DateContext
from systemone.tasks.extract.mentions.dates import find_dates
from systemone.tasks.extract.mentions.durations import find_durations
from systemone.tasks.extract.mentions.numbers import find_numbers
from systemone.tasks.extract.mentions.times import find_datetimes, find_times


class MentionFinder:
    """Each kind of mention is looked for once, whatever the number of fields."""

    def __init__(self, text: str, locale: str | None = None) -> None:
        self._text = text
        self._find = functools.cache(lambda find, *how: find(ascii_digits(text), *how))

    def find(self, kind: str, context: DateContext, unit: str | None = None) -> list[Mention[Any]]:
        calls: dict[str, Any] = {
            "number": (find_numbers, unit),
            "duration": (find_durations,),
            "time": (find_times,),
            "date": (find_dates, context),
            "datetime": (find_datetimes, context),
        }
        found: list[Mention[Any]] = self._find(*calls[kind])
        return found
