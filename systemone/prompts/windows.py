"""Splits a text into overlapping windows that each fit a number of tokens, for any tokenizer."""

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

# The first character, and the one after the last.
Span: TypeAlias = tuple[int, int]
CountTokens: TypeAlias = Callable[[str], int]

MIN_WINDOW_TOKENS = 16
# The share of each window that the next one repeats.
OVERLAP = 0.2
# Filling a window to its last token would take more passes of the tokenizer.
MIN_FILL = 0.95
# Text next to a window may change the tokens at its edges.
EDGE_TOKENS = 8
PROPORTIONAL_STEPS = 5
LAST_SPACE = re.compile(r".*\S(?=\s)", re.DOTALL)


def split_windows(
    text: str, count: CountTokens, max_tokens: int, overlap: float = OVERLAP
) -> Iterator[Span]:
    """Spans that cover the text, cut between words where one ends nearby. They come lazily."""
    start = 0
    while (end := _end_within(text, start, count, max_tokens, MIN_FILL)) < len(text):
        near = (end - start) // 10
        if before_space := LAST_SPACE.match(text, end - near, end + 1):
            end = before_space.end()
        yield start, end
        repeated = end - int((end - start) * overlap)
        before_space = LAST_SPACE.match(text, max(start, repeated - near), repeated)
        start = before_space.end() + 1 if before_space else repeated
    yield start, len(text)


def truncate(text: str, count: CountTokens, max_tokens: int) -> str:
    return text[: _end_within(text, 0, count, max_tokens, 1)]


def _end_within(text: str, start: int, count: CountTokens, max_tokens: int, fill: float) -> int:
    """Where a window from `start` ends. Little more than the window is ever tokenised."""
    fits, too_far = start, len(text) + 1
    end, steps = min(len(text), start + 8 * max_tokens), 0
    while True:
        tokens = count(text[start:end])
        if tokens > max_tokens:
            too_far = end
        elif end == len(text):
            return end
        else:
            fits = end
        twice = min(len(text), start + 2 * (end - start))
        if too_far - fits <= 1:
            return max(fits, start + 1)
        if fits == end and tokens >= fill * max_tokens:
            if twice < len(text) or too_far <= len(text):
                return end
            end = len(text)  # the rest may fit as well
            continue
        guess = start + int((end - start) * max_tokens * (1 + fill) / 2 / max(tokens, 1))
        if (steps := steps + 1) <= PROPORTIONAL_STEPS and fits < min(guess, twice) < too_far:
            end = min(guess, twice)
        else:
            end = twice if too_far > len(text) else (fits + too_far) // 2
