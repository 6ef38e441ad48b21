"""The catalog's decision models in miniature: their architectures and real chat templates."""

import msgspec
import numpy as np
from msgspec import structs
from scipy.special import softmax

from systemone.config.catalog import Source, load_catalog
from systemone.config.settings import BackendSettings
from systemone.engines.base import Prefix, ScoreRequest
from systemone.engines.synthetic import save_random_weights
from systemone.prompts.templates.builder import create_builder
from systemone.protocol.context import RequestContext
from systemone.protocol.schema import Request
from systemone.tools.bench.models import write_model
from tests.engines.tiny import SHAPE, real_tokenizer
from tests.prompts.templates.models import CHAT_TEMPLATES, CONTROL, installed
from tests.servers import TICKET

SLIDING_WINDOW = 64
GEMMA_MEDIA_TOKENS = {
    "image_token": "<|image|>",
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "audio_token": "<|audio|>",
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
}


def small_onejev(parent):
    folder = write_model("small-hybrid", None, parent, weights=True)
    return _entry("OneJev-4B", folder, "qwen")


def small_knowline_31b(folder):
    """As in the 31B, the global layer has wider heads, and keys that serve as values."""
    import transformers

    tokenizer = real_tokenizer(extra_special_tokens=GEMMA_MEDIA_TOKENS, bos_token="<bos>")
    tokenizer.add_tokens(CONTROL["gemma"].split(), special_tokens=True)
    transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessor(max_soft_tokens=70),
        tokenizer,
        transformers.Gemma4VideoProcessor(),
        image_seq_length=70,
    ).save_pretrained(folder)
    text = SHAPE | {
        "vocab_size": len(tokenizer),
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": SLIDING_WINDOW,
        "global_head_dim": 128,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "hidden_size_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
    }
    vision = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}
    vision |= {"num_attention_heads": 1, "num_key_value_heads": 1, "default_output_length": 70}
    ids = {f"{name}_id": tokenizer.vocab[token] for name, token in GEMMA_MEDIA_TOKENS.items()}
    ids["video_token_id"] = tokenizer.vocab["<|video|>"]
    transformers.Gemma4Config(text_config=text, vision_config=vision, **ids).save_pretrained(folder)
    save_random_weights(folder)
    return _entry("KnowLine-31B", folder, "gemma")


def _entry(name, folder, family):
    template = installed("trl", f"chat_templates/{CHAT_TEMPLATES[family]}")
    (folder / "chat_template.jinja").write_text(template.read_text())
    return structs.replace(load_catalog().find(name), source=Source(folder=str(folder)))


async def score_ticket(engine, entry, state, images=()):
    """The ticket's three questions about this state, under the entry's prompt."""
    request = msgspec.convert(TICKET | {"state": state, "images": ["x"] * len(images)}, Request)
    prompts = create_builder(engine.chat, entry, BackendSettings(), 8000).build(request)
    (tokens,) = {tuple(prompt.prefix) for prompt in prompts}
    prefix = await engine.encode_images([*tokens], images) if images else Prefix([*tokens])
    # More tokens than the labels, so that agreement by chance is unlikely.
    requests = [ScoreRequest(it.suffix, [*it.targets, *range(900, 920)][:20]) for it in prompts]
    return await engine.score(prefix, requests, RequestContext())


def distance(ours, theirs):
    """The largest total variation between two lists of results."""
    one, other = (softmax([result.logprobs for result in it], axis=1) for it in (ours, theirs))
    return np.abs(one - other).sum(axis=1).max() / 2


def numbered_lines(count, first=0):
    """About ten tokens a line, and no two lines alike."""
    return "\n".join(f"Order {number} is late." for number in range(first, first + count))
