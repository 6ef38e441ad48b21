"""Caches the tokens of single words, since most words of any text have been seen before."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import iconcat

from tokenizers import Tokenizer

# A word begins at each space that follows something visible. Any other space is replaced by a
# stand-in, so that `str.split`, which is several times faster than a pattern, finds the words.
INNER_SPACE = re.compile(r" (?<!\S )")
STAND_IN = "\0"
PROBE = "It's 12 345,  said Zoe\u0308 . - \u0301\n\n  {\"a\": [1 , 2]}\t 東 京 'S\r\n x \xa0 y  "
MAX_WORDS = 50_000
MAX_NEW_WORDS = 1_000
MAX_WORD_LENGTH = 32
WORDS_PER_PART = 1_000


class WordCache:
    """Gives exactly the tokenizer's own tokens. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # By word, without the space before it. A text's first word has no space, so is kept apart.
        self._later: dict[str, Sequence[int]] = {}
        self._first: dict[str, Sequence[int]] = {}
        self.enabled = self._tokenizes_words_independently()

    def encode(self, text: str) -> list[int]:
        if not self.enabled or STAND_IN in text:
            return self._tokenize([text])
        first, *words = _split(text)
        found = [*map(self._later.get, words)]
        misses = [index for index, tokens in enumerate(found) if tokens is None]
        # A word by itself costs as much as four in a text, so a text with many new ones is
        # tokenised whole, and only some of them are cached.
        affordable = min(8 + len(words) // 8, MAX_NEW_WORDS)
        for index in misses[:affordable]:
            found[index] = self._look_up(self._later, " ", words[index])
        if len(misses) > affordable:
            starts = range(0, len(words), WORDS_PER_PART)
            found = [self._tokenize(_join(["", *words[at : at + WORDS_PER_PART]]) for at in starts)]
        return reduce(iconcat, found, [*self._look_up(self._first, "", first)])

    def _look_up(self, cache: dict[str, Sequence[int]], space: str, word: str) -> Sequence[int]:
        if (tokens := cache.get(word)) is None:
            tokens = tuple(self._tokenize([_join([space + word])]))
            if len(cache) >= MAX_WORDS:
                # The newer half goes: frequent words were among the first to be seen.
                while len(cache) > MAX_WORDS // 2:
                    cache.popitem()
            if len(word) <= MAX_WORD_LENGTH:
                cache[word] = tokens
        return tokens

    def _tokenize(self, parts: Iterable[str]) -> list[int]:
        """The tokenizer spreads several parts over the cores."""
        tokens: list[int] = []
        for encoding in self._tokenizer.encode_batch_fast([*parts], add_special_tokens=False):
            tokens += encoding.ids
        return tokens

    def _tokenizes_words_independently(self) -> bool:
        """True of tokenizers such as Qwen's and Llama 3's, which split words before they merge."""
        if (splitter := self._tokenizer.pre_tokenizer) is None:
            return False
        first, *later = _split(PROBE)
        words = [_join([first]), *(_join(["", word]) for word in later)]
        whole = [piece for piece, _ in splitter.pre_tokenize_str(PROBE)]
        apart = [piece for word in words for piece, _ in splitter.pre_tokenize_str(word)]
        return whole == apart and self._tokenize([PROBE]) == self._tokenize(words)


def _split(text: str) -> list[str]:
    return INNER_SPACE.sub(STAND_IN, text).split(" ")


def _join(words: Iterable[str]) -> str:
    return " ".join(words).replace(STAND_IN, " ")
