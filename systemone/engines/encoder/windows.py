"""Tokenises a text for an encoder, as several windows where it is longer than one."""

import math
import unicodedata
from collections.abc import Sequence

from tokenizers import Tokenizer

from systemone.engines.base import Legibility
from systemone.prompts.length import check_length, refuse_if_far_too_long


class WindowTokenizer:
    def __init__(self, tokenizer: Tokenizer, prefix: str, window_tokens: int) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a caller's "[SEP]" stays text
        self._tokenizer = tokenizer
        self._prefix = prefix
        self._window_tokens = window_tokens
        self._unknown = {tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")}
        sample = tokenizer.encode(prefix + "a")
        text = [index for index, special in enumerate(sample.special_tokens_mask) if not special]
        # The special tokens and the prefix, which every window repeats.
        self._head = next(index for index in text if sample.offsets[index][1] > len(prefix))
        self._tail = len(sample.ids) - text[-1] - 1

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast([*texts], add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def legibility(self, text: str) -> Legibility:
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        kinds = [unicodedata.category(char) for char in text]
        counted = {at for at, kind in enumerate(kinds) if kind[0] in "LN" or kind == "So"}
        unknown, fragments = {at for at in counted if kinds[at] == "So"}, 0
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in self._unknown:
                unknown.update(counted.intersection(range(start, end)))
            elif start and (joint := text[start - 1 : start + 1]).isascii() and joint.isalpha():
                fragments += 1
        if not counted:
            return Legibility(unknown=float(bool(text.strip())))
        return Legibility(len(unknown) / len(counted), fragments / len(counted))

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
