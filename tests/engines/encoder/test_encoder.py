import asyncio
import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from systemone.config.catalog import Entry, Source, load_catalog
from systemone.engines.encoder import checkpoint
from systemone.engines.encoder.engine import load_encoder
from systemone.engines.encoder.windows import WindowTokenizer
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError

PIECES = ["[UNK]", "[CLS]", "[SEP]", "query", ":", "[", "SEP", "]", *"abcdefg"]


def windows(text, prefix="query: ", limit=1_000):
    tokenizer = Tokenizer(models.WordLevel({it: at for at, it in enumerate(PIECES)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(PIECES[:3])
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.enable_truncation(4)
    split = WindowTokenizer(tokenizer, prefix, window_tokens=7).split(text, limit, "state")
    return [" ".join(PIECES[token] for token in window) for window in split]


def test_every_window_has_the_prefix_and_together_they_hold_the_whole_text():
    assert windows("a b c d") == ["[CLS] query : a b [SEP]", "[CLS] query : c d [SEP]"]
    assert windows("a b c d e", prefix="") == ["[CLS] a b c d e [SEP]"]


def test_a_special_token_in_the_text_stays_text():
    assert windows("[SEP]", prefix="") == ["[CLS] [ SEP ] [SEP]"]


def test_a_huge_text_is_refused_before_it_is_all_tokenised():
    with pytest.raises(SystemOneError, match="has at least") as refusal:
        windows("a " * 500_000)
    assert refusal.value.detail["prompt_tokens"] < 10_000


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([{"path": "", "type": "a.Transformer"}], "is not a sentence encoder"),
        ([{"path": "../other", "type": "a.Pooling"}], "outside the model's folder"),
        ({}, "is damaged"),
    ],
)
def test_a_folder_that_is_no_encoder_is_refused(tmp_path, modules, message):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(SetupError, match=message):
        checkpoint.locate(Source(folder=str(tmp_path)))


@pytest.mark.real
def test_the_vectors_are_those_of_sentence_transformers_alone_and_in_a_batch():
    from sentence_transformers import SentenceTransformer

    folder = checkpoint.locate(load_catalog().find("minilm").source)
    entry = Entry("copy", Source(folder=str(folder)))
    assert checkpoint.is_encoder(entry)
    encoder = load_encoder(entry)
    texts = ["", "Where is my card?", "Where is my new card now?", "Zoë paid 1.10 in 東京. " * 20]
    split = [encoder.split(text, "state")[0] for text in texts]

    async def embed():
        alone = [await encoder.embed([window], RequestContext()) for window in split]
        return np.concatenate(alone), await encoder.embed(split, RequestContext())

    expected = SentenceTransformer(str(folder), device="cpu").encode(texts)
    for vectors in asyncio.run(embed()):
        assert vectors == pytest.approx(expected, abs=1e-5)
