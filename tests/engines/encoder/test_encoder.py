import asyncio
import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from systemone.config.catalog import Entry, Source, load_catalog
from systemone.engines.encoder import checkpoint, conversion
from systemone.engines.encoder.engine import load_encoder
from systemone.engines.encoder.session import Session
from systemone.engines.encoder.windows import WindowTokenizer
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
    with pytest.raises(SystemOneError, match="has about 500000 tokens"):  # an estimate
        windows("a " * 500_000)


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
    graph, weights = sorted(tmp_path.glob("model.onnx*"))
    assert graph.stat().st_size < weights.stat().st_size


@pytest.mark.real
def test_what_the_encoder_cannot_read_is_measured():
    legibility = load_encoder(load_catalog().find("minilm")).legibility
    for text in ("😡", "😡!!!", "บริการแย่มาก", "???"):
        assert legibility(text).unknown == 1
    assert legibility("Late again 😡").unknown == pytest.approx(0.1)
    assert legibility("xqzt vbnm kjhg").fragments == pytest.approx(7 / 12)
    assert legibility("Where is my card?") == legibility("")


@pytest.mark.real
def test_an_image_encoder_is_converted(tmp_path):
    import torch
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    from systemone.engines.encoder.export import export_image_encoder

    model = Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2))
    processor = BitImageProcessor(size={"shortest_edge": 28}, crop_size=28)
    for part in (model.eval(), processor):
        part.save_pretrained(tmp_path / "model")
    assert checkpoint.holds_encoder(tmp_path / "model")
    export_image_encoder(str(tmp_path / "model"), tmp_path)

    pixels = np.random.default_rng(1).integers(256, size=(28, 28, 3), dtype=np.uint8)
    with torch.inference_mode():
        expected = model(**processor(pixels, return_tensors="pt")).pooler_output[0].numpy()
    (vector,) = Session(tmp_path).run([pixels])
    assert vector == pytest.approx(expected / np.linalg.norm(expected), abs=1e-4)


@pytest.mark.parametrize("file", ["model.onnx", conversion.CHECKSUM])
def test_a_damaged_conversion_is_made_again(tmp_path, monkeypatch, file):
    def export(name, source, out, prefix):
        exports.append((out / "model.onnx").write_bytes(b"weights"))

    exports = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(conversion, "_export", export)
    monkeypatch.setattr(conversion, "Session", lambda folder: (folder / "model.onnx").read_bytes())
    conversion.open_session("name", tmp_path, "digest", None)
    next(tmp_path.rglob(file)).write_bytes(b"weigh\0\0")
    for _ in range(2):
        assert conversion.open_session("name", tmp_path, "digest", None) == b"weights"
    assert len(exports) == 2


def test_damaged_weights_in_the_hubs_cache_are_not_converted(tmp_path):
    (blob := tmp_path / "blobs" / ("0" * 64)).parent.mkdir()
    blob.write_bytes(b"other")
    (tmp_path / "model.safetensors").symlink_to(blob)
    with pytest.raises(SetupError, match="is damaged"):
        conversion.open_session("name", tmp_path, "no such digest", None)
