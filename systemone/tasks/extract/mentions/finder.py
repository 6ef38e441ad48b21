"""Finds a state's mentions of each type."""

import functools
from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from systemone.tasks.extract.mentions.base import Mention
from systemone.tasks.extract.mentions.context import DateContext
from systemone.tasks.extract.mentions.dates import find_dates
from systemone.tasks.extract.mentions.durations import find_durations
from systemone.tasks.extract.mentions.numbers import find_numbers
from systemone.tasks.extract.mentions.partial import mark_partial
from systemone.tasks.extract.mentions.times import find_datetimes, find_times
from systemone.tasks.extract.translation.locales import Locale
from systemone.tasks.extract.translation.text import Translation
from systemone.tasks.extract.translation.translator import translate_dates, translate_numbers


class MentionFinder:
    """Each kind of mention is looked for once, whatever the number of fields."""

    def __init__(self, text: str, locale: Locale) -> None:
        self._text, self._locale = text, locale
        self._found: dict[Hashable, list[Mention[Any]]] = {}

    def find(self, kind: str, context: DateContext, unit: str | None = None) -> list[Mention[Any]]:
        """In the order of the state, and with spans that index it."""
        key = kind, {"number": unit, "date": context, "datetime": context}.get(kind)
        if key not in self._found:
            translation = self._numbers if kind == "number" else self._dates
            found = self._search(translation.text, kind, context, unit)
            marked = mark_partial(translation.text, kind, found)
            self._found[key] = [_in_source(mention, translation) for mention in marked]
        return self._found[key]

    @functools.cached_property
    def _numbers(self) -> Translation:
        return translate_numbers(self._text, self._locale)

    @functools.cached_property
    def _dates(self) -> Translation:
        return translate_dates(self._numbers, self._locale)

    def _search(
        self, text: str, kind: str, context: DateContext, unit: str | None
    ) -> list[Mention[Any]]:
        if kind == "number":
            return find_numbers(text, unit, has_locale=self._locale.date_order is not None)
        if kind == "duration":
            return find_durations(text)
        if kind == "time":
            return find_times(text)
        context = replace(context, date_order=self._locale.date_order)
        return find_dates(text, context) if kind == "date" else find_datetimes(text, context)


def _in_source(mention: Mention[Any], translation: Translation) -> Mention[Any]:
    start, end = translation.source_span(mention.start, mention.end)
    return replace(
        mention,
        start=start,
        end=end,
        alias_spans=tuple(translation.source_span(*span) for span in mention.alias_spans),
        anchor=mention.anchor and _in_source(mention.anchor, translation),
    )
