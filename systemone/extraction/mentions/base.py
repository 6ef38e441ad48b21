"""What every finder gives back."""

import re
from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Mention(Struct, Generic[T], frozen=True):
    """Words of a text, and the value that they stand for."""

    start: int
    end: int
    value: T
    # Other stretches by which a model may point at it: `5` and `$5` for `5 dollars`.
    others: tuple[tuple[int, int], ...] = ()


def pattern(source: str) -> re.Pattern[str]:
    """Matches whole words in any case. A space in `source` stands for a short run of blanks."""
    source = source.replace(" ?", r"\s{0,3}").replace(" ", r"\s{1,3}")
    # ASCII, or `ſ` would match `s` and then be missing from a table of words.
    return re.compile(rf"(?<![a-z\d])(?:{source})(?![a-z\d])", re.IGNORECASE | re.ASCII)


def one_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words, key=len, reverse=True))})"


def longest(mentions: Iterable[Mention[T]]) -> list[Mention[T]]:
    """In order. Of two that overlap, the earlier is kept, and of two that start alike the longer."""
    kept: list[Mention[T]] = []
    for mention in sorted(mentions, key=lambda mention: (mention.start, -mention.end)):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept
