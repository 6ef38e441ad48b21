import asyncio
import io
import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from systemone.config.catalog import Entry, Source, load_catalog
from systemone.engines.encoder import checkpoint
from systemone.engines.encoder.engine import load_encoder
from systemone.engines.encoder.session import Session
from systemone.engines.encoder.windows import WindowTokenizer
from systemone.engines.hardware import usable_cores
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError
from tests.engines.tiny import SHAPE, real_tokenizer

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


@pytest.mark.real
@pytest.mark.parametrize(
    ("architecture", "pooling", "options"),
    [("modernbert", "cls", {"local_attention": 16}), ("qwen3", "lasttoken", {})],
)
def test_an_encoder_with_a_byte_level_tokenizer_is_converted(
    tmp_path, architecture, pooling, options
):
    """Such a tokenizer has a token for every space, which WordPiece drops."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from transformers import AutoConfig, AutoModel

    from systemone.engines.encoder.export import export_encoder

    tokenizer = real_tokenizer(padding_side="left" if pooling == "lasttoken" else "right")
    tokenizer.chat_template = None
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 2)
    config = AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), **SHAPE | special | options | {"head_dim": 32}
    )
    for part in (tokenizer, AutoModel.from_config(config)):
        part.save_pretrained(tmp_path / "base")
    layers = [Transformer(str(tmp_path / "base")), Pooling(config.hidden_size, pooling)]
    model = SentenceTransformer(modules=layers, device="cpu")
    model.save(str(tmp_path / "model"), create_model_card=False)

    export_encoder(str(tmp_path / "model"), tmp_path, "query: ")
    session, texts = Session(tmp_path), ["Where is my card?", "Zoë paid 1.10 in 東京." * 20]
    vectors = session.run([session.tokenizer.split(text, 1000, "state")[0] for text in texts])
    expected = model.encode(texts, prompt="query: ", normalize_embeddings=True, batch_size=1)
    assert vectors == pytest.approx(expected, abs=1e-4)


def test_the_threads_stay_within_a_containers_quota(monkeypatch):
    opened = open

    def with_quota(path, *args, **options):
        is_quota = path == "/sys/fs/cgroup/cpu.max"
        return io.StringIO("200000 100000") if is_quota else opened(path, *args, **options)

    monkeypatch.setattr("builtins.open", with_quota)
    monkeypatch.setattr("os.path.exists", lambda path: True)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    assert usable_cores() == 2
