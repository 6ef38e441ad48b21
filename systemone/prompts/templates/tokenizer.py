"""Tokenises rendered prompts, in which a template's own text and a caller's are mixed.

Trusted text has its control tokens replaced by random markers before rendering, and this tokenizer
knows control tokens only by those markers. Whatever a caller writes, it stays plain text.
"""

import bisect
import functools
import json
import re
import secrets
from collections.abc import Sequence

from tokenizers import Encoding, Tokenizer

from systemone.prompts.builder import CACHED_TEXTS, MAX_CACHED_CHARACTERS
from systemone.prompts.word_cache import WordCache

WORD_START = re.compile(r"(?<=\S) ")
LAST_WORD_START = re.compile(r".*\S(?= )", re.DOTALL)
# A prompt's end is tokenised again from this many tokens before the point where prompts differ.
OVERLAP_TOKENS = 16


class MarkedTokenizer:
    def __init__(self, original: Tokenizer) -> None:
        definition = json.loads(original.to_str()) | {"post_processor": None}
        start = f"\ue000{secrets.randbelow(10**24):024}"
        self._marker = re.compile(rf"{start}\d*\ue001")
        # Splits the text into parts that are tokenised separately, and becomes no token itself.
        self.boundary = f"{start}\ue001"
        self.markers: dict[str, str] = {}
        ids, control_ids = {}, set()
        for added in definition["added_tokens"]:
            if added["content"].strip():  # runs of white space are ordinary text
                marker = self.markers[added["content"]] = f"{start}{added['id']}\ue001"
                added["content"] = marker
                control_ids.add(added["id"])
            ids[added["content"]] = added["id"]
        self._tokenizer = Tokenizer.from_str(json.dumps(definition))
        self._tokenizer.add_special_tokens([self.boundary])
        self._boundary_id = self._tokenizer.token_to_id(self.boundary)
        self._original_id = {self._tokenizer.token_to_id(text): id for text, id in ids.items()}
        self._control_text = {marker: text for text, marker in self.markers.items()}
        longest_first = sorted(self.markers, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        # A few vocabularies can also reach a control token by merging plain text.
        model = definition["model"]
        unknown = {model.get("unk_id"), original.token_to_id(model.get("unk_token") or "")}
        self._forbidden = control_ids - {self._boundary_id, *self._original_id, *unknown}
        self._words = WordCache(self._tokenizer)
        # Such a token swallows the space that begins the next word.
        strips = any(added["rstrip"] for added in definition["added_tokens"])
        self._splits_at_words = self._words.enabled and not strips
        self._encode_cached = functools.lru_cache(CACHED_TEXTS)(self.encode)

    def mark(self, trusted: str) -> str:
        return self._control.sub(lambda found: self.markers[found[0]], trusted)

    def unmark(self, text: str) -> str:
        return self._marker.sub(lambda found: self._control_text.get(found[0], ""), text)

    def without_markers(self, text: str) -> str:
        return self._marker.sub("", text)

    def through_last_marker(self, text: str) -> str:
        return text[: max((found.end() for found in self._marker.finditer(text)), default=0)]

    def encode(self, text: str) -> list[int]:
        """Raises `ValueError` if plain text became a control token."""
        return self._restore(self._encode(text).ids)

    def encode_group(self, texts: Sequence[str], shared: int) -> tuple[list[int], list[list[int]]]:
        """A prefix and each text's suffix. The first `shared` characters are tokenised once.

        Each prompt gets the tokens that it would get alone.
        """
        if not self._splits_at_words:
            return self._encode_overlapping(texts, shared)
        # The state's words and the questions are usually cached. That leaves the word between them.
        start = found.end() if (found := LAST_WORD_START.match(texts[0], 0, shared)) else 0
        ends = [_next_word(text, shared + 1) for text in texts]
        middles = [text[start:end] for text, end in zip(texts, ends, strict=True)]
        distinct = list(dict.fromkeys(middles))
        prefix, suffixes = self._encode_overlapping(distinct, shared - start)
        tokens = dict(zip(distinct, suffixes, strict=True))
        return self._restore(self._words.encode(texts[0][:start])) + prefix, [
            tokens[middle] + self._encode_question(text[end:])
            for text, middle, end in zip(texts, middles, ends, strict=True)
        ]

    def _encode_question(self, text: str) -> list[int]:
        return (self._encode_cached if len(text) <= MAX_CACHED_CHARACTERS else self.encode)(text)

    def _encode_overlapping(
        self, texts: Sequence[str], shared: int
    ) -> tuple[list[int], list[list[int]]]:
        """A text is tokenised whole unless its overlap with the first has the same tokens."""
        first = self._encode(texts[0])
        ids = first.ids
        cut = max(0, _tokens_within(first, len(texts[0][:shared].rstrip())) - OVERLAP_TOKENS)
        while cut and _span(first, cut)[0] < _span(first, cut - 1)[1]:
            cut -= 1  # it is inside a character
        start = _span(first, cut)[0] if cut else 0
        tails = [ids[cut:], *(self._encode(text[start:]).ids for text in texts[1:])]
        overlap = OVERLAP_TOKENS // 2
        if cut and any(tail[:overlap] != tails[0][:overlap] for tail in tails):
            cut, tails = 0, [ids, *(self._encode(text).ids for text in texts[1:])]
        # Every suffix keeps at least one token.
        last = min(self._last_token(tail) for tail in tails)
        end, limit = 0, min(_tokens_within(first, shared) - cut, last)
        while end < limit and all(tail[end] == tails[0][end] for tail in tails):
            end += 1
        return self._restore(ids[: cut + end]), [self._restore(tail[end:]) for tail in tails]

    def _encode(self, text: str) -> Encoding:
        # Unlike `encode`, this releases the GIL.
        return self._tokenizer.encode_batch([text], add_special_tokens=False)[0]

    def _last_token(self, ids: list[int]) -> int:
        return next((at for at in reversed(range(len(ids))) if ids[at] != self._boundary_id), 0)

    def _restore(self, ids: list[int]) -> list[int]:
        if not self._forbidden.isdisjoint(ids):
            raise ValueError("this model's tokenizer turns part of the text into a control token")
        original = self._original_id
        return [original.get(id, id) for id in ids if id != self._boundary_id]


def _next_word(text: str, start: int) -> int:
    return found.start() if (found := WORD_START.search(text, start)) else len(text)


def _span(encoding: Encoding, token: int) -> tuple[int, int]:
    return encoding.token_to_chars(token) or (0, 0)


def _tokens_within(encoding: Encoding, characters: int) -> int:
    tokens = range(len(encoding))
    return bisect.bisect_right(tokens, characters, key=lambda i: _span(encoding, i)[1])
