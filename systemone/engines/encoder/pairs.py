"""Tokenises a query and a document as one input of a cross-encoder."""

from collections.abc import Sequence

from tokenizers import Tokenizer


class PairTemplate:
    def __init__(self, tokenizer: Tokenizer, window_tokens: int) -> None:
        self.window_tokens = window_tokens
        self._tokenizer = tokenizer
        sample = tokenizer.encode("a", "b")
        first, second = (
            [index for index, text in enumerate(sample.sequence_ids) if text == wanted]
            for wanted in (0, 1)
        )
        # The special tokens before, between and after the two texts.
        self._head = sample.ids[: first[0]]
        self._middle = sample.ids[first[-1] + 1 : second[0]]
        self._tail = sample.ids[second[-1] + 1 :]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast([*texts], add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def join(self, query: list[int], document: list[int]) -> list[int]:
        return [*self._head, *query, *self._middle, *document, *self._tail]
