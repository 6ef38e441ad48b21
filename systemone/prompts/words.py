"""Tokenises a word at a time, and remembers the words: most of any text has been seen before."""

import re
from collections.abc import Iterable
from itertools import chain

from tokenizers import Tokenizer

# A word ends only where a space follows something visible.
WORD = re.compile(r"\s*+\S++(?:[^\S ]\s*+\S*+)*+|\s+")
PROBE = "It's 12 345,  said Zoe\u0308 . - \u0301\n\n  {\"a\": [1 , 2]}\t 東 京 'S\r\n x \xa0 y  "
MAX_WORDS = 50_000
MAX_NEW_WORDS = 1_000
LONGEST_WORD = 32
WORDS_PER_PART = 1_000


class Words:
    """Gives the tokenizer's own tokens. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._known: dict[str, list[int]] = {}
        self.are_independent = self._splits_words_itself()

    def encode(self, text: str) -> list[int]:
        if not self.are_independent:
            return self._join([text])
        words, known = WORD.findall(text), self._known
        new = set(words).difference(known)
        # Learning a word costs about as much as tokenising four in a row, so only some are learnt.
        affordable = min(8 + len(words) // 8, MAX_NEW_WORDS)
        for word in [word for word in new if len(word) <= LONGEST_WORD][:affordable]:
            known[word] = self._join([word])
            new.remove(word)
        if len(known) > MAX_WORDS:
            self._known = {}  # not cleared, since another thread may be reading it
        if len(new) <= affordable:
            return [token for word in words for token in known.get(word) or self._join([word])]
        starts = range(0, len(words), WORDS_PER_PART)
        return self._join("".join(words[at : at + WORDS_PER_PART]) for at in starts)

    def _join(self, parts: Iterable[str]) -> list[int]:
        """The tokenizer spreads several parts over the cores."""
        encodings = self._tokenizer.encode_batch_fast([*parts], add_special_tokens=False)
        return [*chain.from_iterable(encoding.ids for encoding in encodings)]

    def _splits_words_itself(self) -> bool:
        """As those of Qwen and Llama 3 do, before they merge anything."""
        if (splitter := self._tokenizer.pre_tokenizer) is None:
            return False
        words = WORD.findall(PROBE)
        whole = [piece for piece, _ in splitter.pre_tokenize_str(PROBE)]
        apart = [piece for word in words for piece, _ in splitter.pre_tokenize_str(word)]
        return whole == apart and self._join([PROBE]) == self._join(words)
