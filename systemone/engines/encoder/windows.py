"""Tokenises a text for an encoder, as several windows where it is longer than one."""

import math
from collections.abc import Sequence

from tokenizers import Tokenizer

from systemone.prompts.length import check_length, refuse_if_far_too_long


class WindowTokenizer:
    def __init__(self, tokenizer: Tokenizer, prefix: str, window_tokens: int) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a caller's "[SEP]" stays text
        self._tokenizer = tokenizer
        self._prefix = prefix
        self._window_tokens = window_tokens
        sample = tokenizer.encode(prefix + "a")
        text = [index for index, special in enumerate(sample.special_tokens_mask) if not special]
        # The special tokens and the prefix, which every window repeats.
        self._head = next(index for index in text if sample.offsets[index][1] > len(prefix))
        self._tail = len(sample.ids) - text[-1] - 1

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast([*texts], add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def split(self, text: str, limit: int, place: str) -> list[list[int]]:
        """Windows of equal length that hold all of the text. Over `limit` tokens are refused."""
        refuse_if_far_too_long(self, text, limit, place)
        (encoding,) = self._tokenizer.encode_batch_fast([self._prefix + text.strip()])
        tokens = encoding.ids or self.encode([" "])[0]  # no model takes an empty input
        check_length(0, len(tokens), limit, place)
        if len(tokens) <= self._window_tokens:
            return [tokens]
        end = len(tokens) - self._tail
        head, body, tail = tokens[: self._head], tokens[self._head : end], tokens[end:]
        count = math.ceil(len(body) / (self._window_tokens - len(head) - len(tail)))
        size = math.ceil(len(body) / count)
        return [head + body[start : start + size] + tail for start in range(0, len(body), size)]
