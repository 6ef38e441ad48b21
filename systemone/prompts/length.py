"""Refuses prompts that do not fit the model's context. Nothing is ever cut."""

from collections.abc import Sequence
from typing import Protocol

from systemone.protocol.errors import SystemOneError, invalid

PIECE_CHARACTERS = 4_096
# Cutting a text changes only the tokens next to the cut, and adds far fewer than this.
TOKENS_PER_CUT = 16
SAMPLES, SAMPLE_CHARACTERS = 8, 512


class Tokenizer(Protocol):
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...


def check_length(prefix: int, rest: int, limit: int, place: str) -> None:
    """The error names the state where that is most of the prompt, and `place` otherwise."""
    if (length := prefix + rest) > limit:
        raise _too_long("state" if prefix > length / 2 else place, length, limit)


def refuse_if_far_too_long(tokenizer: Tokenizer, text: str, limit: int, place: str) -> None:
    """Counts a long text's tokens piece by piece, so that a huge one is never tokenised whole.

    A text that passes is short enough to tokenise, and then gets an exact count.
    """
    counted = 0
    for start in range(0, len(text) - limit, PIECE_CHARACTERS):
        if counted > limit:
            raise _too_long(place, max(counted, _estimate(tokenizer, text)), limit, "about ")
        (tokens,) = tokenizer.encode([text[start : start + PIECE_CHARACTERS]])
        counted += max(0, len(tokens) - TOKENS_PER_CUT)


def _estimate(tokenizer: Tokenizer, text: str) -> int:
    """From pieces that are spread over the text."""
    starts = range(0, len(text), max(SAMPLE_CHARACTERS, len(text) // SAMPLES))
    pieces = [text[start : start + SAMPLE_CHARACTERS] for start in starts]
    tokens = sum(map(len, tokenizer.encode(pieces)))
    return round(tokens * len(text) / sum(map(len, pieces)))


def _too_long(place: str, length: int, limit: int, bound: str = "") -> SystemOneError:
    return invalid(
        place,
        f"the prompt has {bound}{length} tokens and the model takes {limit}; "
        "shorten it, since nothing is ever cut",
        prompt_tokens=length,
        limit=limit,
    )
