"""Where a field's values may come from: the grammar for the next one, and what its words mean."""

import datetime
import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Generic, Protocol, TypeVar

from systemone import fields
from systemone.extraction import grammars
from systemone.extraction.mentions.base import Mention
from systemone.extraction.mentions.dates import find_dates
from systemone.extraction.mentions.durations import find_durations
from systemone.extraction.mentions.numbers import find_numbers
from systemone.extraction.mentions.times import find_datetimes, find_times
from systemone.extraction.mentions.units import SECONDS
from systemone.extraction.quotes import Pieces, Quotes
from systemone.extraction.steps import Taken

T = TypeVar("T")


class Source(Protocol):
    def grammar(self, endings: Sequence[str]) -> str | None:
        """None when there is nothing left to write."""

    def take(self, text: str, *, cut: bool) -> Taken | None:
        """Takes what the grammar allowed, or its beginning if `cut`. None if it is nothing new."""


class AnyText:
    """Text that may be read from an image."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def grammar(self, endings: Sequence[str]) -> str:
        return grammars.grammar(endings, regex=grammars.ANY_TEXT)

    def take(self, text: str, *, cut: bool) -> Taken | None:
        if text in self._taken:
            return None
        self._taken.add(text)
        return Taken(text)


class Pointers(Generic[T]):
    """The model points at a mention by copying it, or else writes a value in its standard form."""

    def __init__(
        self,
        state: str,
        mentions: Sequence[Mention[T]],
        standard: str,
        parse: Callable[[str], T],
        present: Callable[[T], str | int | float],
    ) -> None:
        self._standard, self._parse, self._present = standard, parse, present
        self._taken: set[T] = set()
        self._used: set[Mention[T]] = set()
        # A mention's own words come before another's shorter ones: `5` is five, and only then `5k`.
        self._by_words: dict[str, list[Mention[T]]] = {}
        for mention in mentions:
            self._by_words.setdefault(state[mention.start : mention.end], []).append(mention)
        for mention in mentions:
            for start, end in mention.others:
                self._by_words.setdefault(state[start:end], []).append(mention)

    def grammar(self, endings: Sequence[str]) -> str:
        left = [words for words, found in self._by_words.items() if not self._used >= set(found)]
        return grammars.grammar(endings, literals=map(grammars.escape, left), regex=self._standard)

    def take(self, text: str, *, cut: bool) -> Taken | None:
        if cut:
            return None
        if text not in self._by_words:
            if (value := self._parse(text)) in self._taken:
                return None
        elif mention := next((m for m in self._by_words[text] if m not in self._used), None):
            self._used.add(mention)
            value = mention.value
        else:
            return None
        self._taken.add(value)
        return Taken(self._present(value))


class State:
    """A request's state. Each kind of mention is looked for once, whatever the number of fields."""

    def __init__(self, text: str, today: datetime.date, *, has_images: bool) -> None:
        self.text = text
        self.today = today
        self.has_images = has_images
        self._find: Callable[..., Any] = functools.cache(lambda find, *more: find(text, *more))

    def source(self, field: fields.Nullable | fields.ListField) -> Source:
        kind = fields.item_type(field)
        if kind == "text":
            return AnyText() if self.has_images else Quotes(self._find(Pieces))
        if isinstance(field, fields.DurationField):
            size, decimals = SECONDS[field.unit], 0 if field.integer else field.decimals
            return Pointers(
                *(self.text, self._find(find_durations), grammars.DURATION),
                parse=lambda text: find_durations(text)[0].value,
                present=lambda seconds: rounded(seconds / size, decimals),
            )
        if kind == "number":
            assert isinstance(field, fields.NumberField | fields.ListField)
            decimals = 0 if getattr(field, "integer", False) else field.decimals
            return Pointers(
                *(self.text, self._find(find_numbers, field.unit), f"-?{grammars.AMOUNT}"),
                parse=Fraction,
                present=lambda number: rounded(number, decimals),
            )
        moments: dict[str, tuple[Any, ...]] = {
            "date": (datetime.date, grammars.DATE, find_dates, self.today),
            "time": (datetime.time, grammars.TIME, find_times),
            "datetime": (datetime.datetime, grammars.DATETIME, find_datetimes, self.today),
        }
        moment, standard, *finder = moments[kind]
        mentions = self._find(*finder)
        return Pointers(self.text, mentions, standard, moment.fromisoformat, moment.isoformat)


def rounded(number: Fraction, decimals: int | None) -> int | float:
    """Halves go away from zero. A whole number is an integer, as far as 64 bits hold it."""
    if decimals is not None:
        half = Fraction(1 if number > 0 else -1, 2)
        number = Fraction(int(number * 10**decimals + half), 10**decimals)
    return int(number) if number.denominator == 1 and abs(number) < 2**63 else float(number)
