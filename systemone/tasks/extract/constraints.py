"""Picks a field's decoding constraint, which gives a grammar and parses the generated text."""

import datetime
import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Protocol

from systemone.protocol import fields
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.mention_constraint import MentionConstraint, ValueFormat
from systemone.tasks.extract.mentions.base import ascii_digits
from systemone.tasks.extract.mentions.context import DateContext, tense
from systemone.tasks.extract.mentions.dates import find_dates
from systemone.tasks.extract.mentions.durations import find_durations
from systemone.tasks.extract.mentions.numbers import find_numbers
from systemone.tasks.extract.mentions.times import find_datetimes, find_times
from systemone.tasks.extract.mentions.units import SECONDS
from systemone.tasks.extract.span_constraint import Segments, SpanConstraint
from systemone.tasks.extract.steps import ParsedValue


class Constraint(Protocol):
    # Whether the grammar allows only text that occurs in the state.
    copy_only: bool

    def grammar(self, endings: Sequence[str]) -> str | None:
        """None when no candidate is left."""

    def consume(self, text: str, *, cut: bool) -> ParsedValue | None:
        """Parses generated text, which is truncated if `cut`. None if it repeats a value."""


class FreeTextConstraint:
    """Any text, since it may come from an image."""

    copy_only = False

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def grammar(self, endings: Sequence[str]) -> str:
        return grammars.grammar(endings, regex=grammars.ANY_TEXT)

    def consume(self, text: str, *, cut: bool) -> ParsedValue | None:
        if text in self._seen:
            return None
        self._seen.add(text)
        return ParsedValue(text)


class State:
    """A request's state. Each kind of mention is looked for once, whatever the number of fields."""

    def __init__(self, text: str, today: datetime.date, *, has_images: bool) -> None:
        self.text = text
        self.today = today
        self.has_images = has_images
        self._segments = functools.cache(lambda: Segments(text))
        self._find: Callable[..., Any] = functools.cache(
            lambda find, *how: find(ascii_digits(text), *how)
        )

    def constraint(self, name: str, field: fields.Nullable | fields.ListField) -> Constraint:
        kind = fields.item_type(field)
        if kind == "text":
            return FreeTextConstraint() if self.has_images else SpanConstraint(self._segments())
        if kind == "time":
            return self._mention_constraint(_iso_format(datetime.time, grammars.TIME), find_times)
        if kind in ("date", "datetime"):
            context = DateContext(self.today, tense(wording.field_question(name, field)))
            if kind == "date":
                return self._mention_constraint(
                    _iso_format(datetime.date, grammars.DATE), find_dates, context
                )
            form = _iso_format(datetime.datetime, grammars.DATETIME)
            return self._mention_constraint(form, find_datetimes, context)
        assert isinstance(field, fields.NumberField | fields.DurationField | fields.ListField)
        decimals = 0 if getattr(field, "integer", False) else field.decimals
        if isinstance(field, fields.DurationField):
            form = _number_format(grammars.DURATION, find_durations, SECONDS[field.unit], decimals)
            return self._mention_constraint(form, find_durations)
        form = _number_format(grammars.NUMBER, find_numbers, Fraction(1), decimals)
        return self._mention_constraint(form, find_numbers, field.unit)

    def _mention_constraint(
        self, form: ValueFormat[Any], find: Callable[..., Any], *how: object
    ) -> Constraint:
        return MentionConstraint(
            self.text, self._find(find, *how), form, has_images=self.has_images
        )


def _iso_format(kind: Any, regex: str) -> ValueFormat[Any]:
    return ValueFormat(regex, kind.fromisoformat, kind.isoformat)


def _number_format(
    regex: str, find: Callable[..., Any], size: Fraction, decimals: int | None
) -> ValueFormat[Any]:
    return ValueFormat(
        regex, lambda text: find(text)[0].value, lambda n: rounded(n / size, decimals)
    )


def rounded(number: Fraction, decimals: int | None) -> int | float:
    """Halves go away from zero. A whole number is an integer, as far as 64 bits hold it."""
    if decimals is not None:
        half = Fraction(1 if number > 0 else -1, 2)
        number = Fraction(int(number * 10**decimals + half), 10**decimals)
    return int(number) if number.denominator == 1 and abs(number) < 2**63 else float(number)
