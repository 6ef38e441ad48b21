"""What trees and linear models read of a state: its fields as columns, and its words as terms."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Set

import numpy as np
from numpy.typing import NDArray

from systemone.heads.states import Reading, StateSchema, hash_of

# A term is a hash, whose top two bits say which of these it is.
CHARACTERS, WORDS, PAIR_WORDS = (block << 30 for block in range(3))
WORD = re.compile(r"\w+(?:\.\d+)*")
TOKEN = re.compile(r"\w+|[^\w\s]")
# Beyond this a text has only words and word pairs as terms, which cost a tenth as much.
MAX_SPELLED_CHARACTERS = 2_000
DAYS_A_YEAR = 365.2425


def column_fields(schema: StateSchema) -> list[int | None]:
    """For each column, the index of its field. None for one that compares two."""
    if len(schema.fields) == 1 and schema.has_text:
        return []
    widths = {"text": 1, "number": 1, "date": 4}
    own = [
        index
        for index, field in enumerate(schema.fields)
        for _ in range(widths.get(field.type) or len(field.categories) + 1)
    ]
    compared = sum(
        3 if schema.fields[it].type in ("number", "date") else 13 for it, _ in schema.pairs
    )
    return [*own, *[None] * compared]


def columns(schema: StateSchema, reading: Reading) -> dict[int, float]:
    """By index; the others are 0. A category has a column for each value, and one for none."""
    if len(schema.fields) == 1 and schema.has_text:
        return {}
    found: dict[int, float] = {}
    end = 0
    for field, value in zip(schema.fields, reading.values, strict=True):
        if field.type == "category":
            if (code := field.codes.get(hash_of(value)) if value else len(field.codes)) is not None:
                found[end + code] = 1.0
            end += len(field.codes) + 1
            continue
        own = [len(value) if field.type == "text" else value]
        if field.type == "date":  # the day of the week and of the year, and the time of day
            own += [(value + 3) // 1 % 7, value % DAYS_A_YEAR, value % 1]
        found.update(enumerate(own, end))
        end += len(own)
    compared = (_compare(reading.values[a], reading.values[b]) for a, b in schema.pairs)
    return found | dict(enumerate(itertools.chain(*compared), end))


def _compare(one: str | float, other: str | float) -> list[float]:
    if not isinstance(one, str) and not isinstance(other, str):
        relative = (one - other) / (abs(one) + abs(other) or 1)
        return [one - other, relative, abs(relative)]
    texts = [str(one).casefold(), str(other).casefold()]
    words = [set(WORD.findall(text)) for text in texts]
    # Model numbers, sizes and versions tell apart things that have most of their words in common.
    codes = [{word for word in own if not word.isalpha()} for own in words]
    bare = [re.sub(r"\W", "", text[:MAX_SPELLED_CHARACTERS]) for text in texts]
    trigrams = [{text[at : at + 3] for at in range(len(text) - 2)} for text in bare]
    unshared = [len(a - b) for sets in (words, codes) for a, b in (sets, sets[::-1])]
    return [*_overlap(*words), *_overlap(*codes), *_overlap(*trigrams), *unshared]


def _overlap(one: Set[str], other: Set[str]) -> list[float]:
    shared = len(one & other)
    return [shared / len(it) if one and other else math.nan for it in (one | other, one, other)]


def terms(schema: StateSchema, reading: Reading) -> NDArray[np.uint32]:
    """With repeats: words, pairs of words, and the runs of 2 to 5 characters in a word."""
    text = reading.text.casefold()
    tokens = TOKEN.findall(text)
    found = [_term(WORDS, it) for it in (*tokens, *map(" ".join, itertools.pairwise(tokens)))]
    for word in text[:MAX_SPELLED_CHARACTERS].split():
        found += _spelled(word[:64])
    found += (_term(PAIR_WORDS, it) for it in _pair_words(schema, reading))
    return np.array(found, np.uint32)


@functools.lru_cache(20_000)
def _spelled(word: str) -> tuple[int, ...]:
    padded = f" {word} "
    spans = ((at, at + size) for size in range(2, 6) for at in range(len(padded) - size + 1))
    return tuple(_term(CHARACTERS, padded[start:end]) for start, end in spans)


def _pair_words(schema: StateSchema, reading: Reading) -> Iterator[str]:
    """Which words two records share, and which only one has."""
    for number, pair in enumerate(schema.pairs):
        if isinstance(reading.values[pair[0]], str):
            one, other = (set(WORD.findall(reading.values[it].casefold())) for it in pair)
            yield from (f"{number}={word}" for word in one & other)
            yield from (f"{number}!{word}" for word in one ^ other)


def _term(block: int, text: str) -> int:
    return block | hash_of(text) >> 2
