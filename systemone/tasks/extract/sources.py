"""Where a field's values may come from: the grammar for the next one, and what its words mean."""

import datetime
import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Protocol

from systemone.protocol import fields
from systemone.tasks.extract import grammars, questions
from systemone.tasks.extract.mentions.anchor import Anchor, tense
from systemone.tasks.extract.mentions.base import fold
from systemone.tasks.extract.mentions.dates import find_dates
from systemone.tasks.extract.mentions.durations import find_durations
from systemone.tasks.extract.mentions.numbers import find_numbers
from systemone.tasks.extract.mentions.times import find_datetimes, find_times
from systemone.tasks.extract.mentions.units import SECONDS
from systemone.tasks.extract.pointers import Form, Pointers
from systemone.tasks.extract.quotes import Pieces, Quotes
from systemone.tasks.extract.steps import Taken


class Source(Protocol):
    # Whether the model can write nothing but words of the state.
    copies: bool

    def grammar(self, endings: Sequence[str]) -> str | None:
        """None when there is nothing left to write."""

    def take(self, text: str, *, cut: bool) -> Taken | None:
        """Takes what the grammar allowed, or its beginning if `cut`. None if it is nothing new."""


class AnyText:
    """Text that may be read from an image."""

    copies = False

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def grammar(self, endings: Sequence[str]) -> str:
        return grammars.grammar(endings, regex=grammars.ANY_TEXT)

    def take(self, text: str, *, cut: bool) -> Taken | None:
        if text in self._taken:
            return None
        self._taken.add(text)
        return Taken(text)


class State:
    """A request's state. Each kind of mention is looked for once, whatever the number of fields."""

    def __init__(self, text: str, today: datetime.date, *, has_images: bool) -> None:
        self.text = text
        self.today = today
        self.has_images = has_images
        self._pieces = functools.cache(lambda: Pieces(text))
        self._find: Callable[..., Any] = functools.cache(lambda find, *how: find(fold(text), *how))

    def source(self, name: str, field: fields.Nullable | fields.ListField) -> Source:
        kind = fields.item_type(field)
        if kind == "text":
            return AnyText() if self.has_images else Quotes(self._pieces())
        if kind == "time":
            return self._pointers(_moment(datetime.time, grammars.TIME), find_times)
        if kind in ("date", "datetime"):
            anchor = Anchor(self.today, tense(questions.asked(name, field)))
            if kind == "date":
                return self._pointers(_moment(datetime.date, grammars.DATE), find_dates, anchor)
            form = _moment(datetime.datetime, grammars.DATETIME)
            return self._pointers(form, find_datetimes, anchor)
        assert isinstance(field, fields.NumberField | fields.DurationField | fields.ListField)
        decimals = 0 if getattr(field, "integer", False) else field.decimals
        if isinstance(field, fields.DurationField):
            form = _amount(grammars.DURATION, find_durations, SECONDS[field.unit], decimals)
            return self._pointers(form, find_durations)
        form = _amount(grammars.NUMBER, find_numbers, Fraction(1), decimals)
        return self._pointers(form, find_numbers, field.unit)

    def _pointers(self, form: Form[Any], find: Callable[..., Any], *how: object) -> Source:
        return Pointers(self.text, self._find(find, *how), form, has_images=self.has_images)


def _moment(kind: Any, regex: str) -> Form[Any]:
    return Form(regex, kind.fromisoformat, kind.isoformat)


def _amount(
    regex: str, find: Callable[..., Any], size: Fraction, decimals: int | None
) -> Form[Any]:
    return Form(regex, lambda text: find(text)[0].value, lambda n: rounded(n / size, decimals))


def rounded(number: Fraction, decimals: int | None) -> int | float:
    """Halves go away from zero. A whole number is an integer, as far as 64 bits hold it."""
    if decimals is not None:
        half = Fraction(1 if number > 0 else -1, 2)
        number = Fraction(int(number * 10**decimals + half), 10**decimals)
    return int(number) if number.denominator == 1 and abs(number) < 2**63 else float(number)
