"""A word at a time gives the tokens of the whole text, whatever the tokenizer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from systemone.prompts import word_cache
from systemone.prompts.word_cache import WordCache

PIECES = [*"ab1.'s東\u0301 \n\t\r\xa0\x1c\u2028\0", "  ", " a", "ab ab", "'s", ".\n", "123"]
QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
SPLITTERS = {
    "gpt-2": (pre_tokenizers.ByteLevel(add_prefix_space=False), True),
    "qwen": (pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(QWEN), "isolated"), BYTES]), True),
    "merges across words": (BYTES, False),
    "sentencepiece": (pre_tokenizers.Metaspace(split=False), False),
    "none": (None, False),
}


def train(splitter):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFC(), splitter
    texts = [a + b + c for a in PIECES for b in PIECES for c in PIECES]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(initial_alphabet=alphabet))
    return tokenizer


@pytest.mark.parametrize("kind", SPLITTERS)
def test_the_tokens_are_the_tokenizers_own(kind, monkeypatch):
    monkeypatch.setattr(word_cache, "WORDS_PER_PART", 3)
    monkeypatch.setattr(word_cache, "MAX_NEW_WORDS", 4)
    splitter, independent = SPLITTERS[kind]
    tokenizer = train(splitter)
    ours = WordCache(tokenizer)
    assert ours.enabled == independent

    @given(st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=80))
    def check(pieces):
        text = "".join(pieces)
        assert ours.encode(text) == ours.encode(text) == tokenizer.encode(text).ids

    check()


def test_its_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(word_cache, "MAX_WORDS", 20)
    ours = WordCache(train(SPLITTERS["qwen"][0]))
    for number in range(100):
        ours.encode(f"{number} {number} {'a' * 100}")
        for cache in (ours._first, ours._later):
            assert len(cache) <= 20
            assert all(len(word) <= word_cache.MAX_WORD_LENGTH for word in cache)


def test_a_stream_of_new_words_does_not_evict_the_frequent_ones(monkeypatch):
    monkeypatch.setattr(word_cache, "MAX_WORDS", 20)
    ours = WordCache(train(SPLITTERS["qwen"][0]))
    ours.encode("in the end")
    for number in range(100):
        ours.encode(f"word {number}")
    assert {"the", "end"} <= ours._later.keys()
