"""The `Mention` type, and helpers for the regular expressions that find mentions."""

import re
from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")

MONTHS = [
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
]
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
# What joins the two ends of a range of numbers.
RANGE = r"(?: ?[-\u2013~到至] ?| (?:to|and|or) )"
# How far the words that change a mention's value may stand from it.
MAX_CONTEXT_CHARACTERS = 64
# With the spaces that do not break, which calendars and spreadsheets put before `PM` and `€`.
BLANK = "[\\s\u00a0\u2009\u202f]"


class Mention(Struct, Generic[T], frozen=True):
    """Words of a text, and the value that they stand for."""

    start: int
    end: int
    value: T
    # Other spans that select it: `5` and `$5` for `5 dollars`.
    alias_spans: tuple[tuple[int, int], ...] = ()
    # The other reading of an ambiguous phrase: 3 May for `03/05/2024`.
    alternative: T | None = None
    # Whether the rules understood only a part of the phrase, so that `value` cannot be trusted.
    partial: bool = False
    # The mention that this one counts from: `10 March` in `30 days after 10 March`.
    anchor: "Mention[T] | None" = None

    def contains(self, start: int, end: int) -> bool:
        return self.start <= start and end <= self.end


def pattern(source: str, *, whole_words: bool = True) -> re.Pattern[str]:
    """Matches in any case. A space in `source` stands for a short run of blanks."""
    source = source.replace(" ?", BLANK + "{0,3}").replace(" ", BLANK + "{1,3}")
    if whole_words:
        source = rf"(?<![a-z\d])(?:{source})(?![a-z\d])"
    # ASCII, or a long s would match `s` and then be missing from a table of words.
    return re.compile(source, re.IGNORECASE | re.ASCII)


def match_before(regex: re.Pattern[str], text: str, offset: int) -> re.Match[str] | None:
    """For a pattern that ends in `\\Z`, its longest match that ends at `offset`."""
    return regex.search(text, max(0, offset - MAX_CONTEXT_CHARACTERS), offset)


def word_list(words: str) -> list[str]:
    return words.split()


def one_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words, key=lambda word: (-len(word), word)))})"


def normalize(words: str | None) -> str:
    """Lower case with single spaces, as in the lookup tables."""
    return " ".join((words or "").lower().split())


def position(word: str, names: list[str]) -> int:
    """Of a name or its abbreviation."""
    return [name[:3] for name in names].index(word[:3].lower())


def mention_span(match: re.Match[str]) -> tuple[int, int]:
    """A pattern that needs more than a mention's own words has those in the group `own`."""
    return match.span("own" if "own" in match.re.groupindex else 0)


def drop_overlaps(mentions: Iterable[Mention[T]]) -> list[Mention[T]]:
    """In order. Of two that overlap the earlier is kept, then the longer, then the first given."""
    kept: list[Mention[T]] = []
    for mention in sorted(mentions, key=lambda mention: (mention.start, -mention.end)):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept
