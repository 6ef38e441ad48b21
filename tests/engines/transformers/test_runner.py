"""A shared prefix and packed suffixes give what one plain pass over each whole prompt gives."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from systemone.engines.base import Prefix, ScoreRequest
from systemone.engines.transformers import runner
from systemone.engines.transformers.runner import ModelRunner, Pictures
from tests.engines.tiny import SHAPE

READS = [ScoreRequest(list(range(10 + n, 10 + 2 * n)), [5, 6, 7]) for n in (3, 9, 1, 50)]
TEXT = SHAPE | {"vocab_size": 256}


def assert_as_plain_passes(model, prefix, pack=True, **inputs):
    runner = ModelRunner(model.eval(), pack=pack)
    for was_cached in (False, True):
        computed, cached = runner.compute(prefix, None)
        assert cached is was_cached
        for read, logprobs in zip(READS, list(runner.score(computed, READS)), strict=True):
            tokens = torch.tensor([prefix.tokens + read.suffix])
            kinds = {"mm_token_type_ids": (tokens == 250).int()} if inputs else {}
            whole = model(input_ids=tokens, **inputs, **kinds).logits[0, -1].log_softmax(-1)
            assert logprobs == pytest.approx(whole[read.targets].tolist(), abs=1e-3)
    assert not runner.compute(prefix, "another account")[1]


@pytest.mark.parametrize(
    ("architecture", "options", "pack"),
    [
        ("qwen3", {}, True),
        ("qwen3", {}, False),
        ("mistral", {"sliding_window": 16}, True),
        ("lfm2", {"layer_types": ["conv", "full_attention"], "head_dim": 32}, True),
    ],
)
def test_text(architecture, options, pack, monkeypatch):
    monkeypatch.setattr(runner, "TOKENS_PER_PASS", 40)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **TEXT | options))
    assert_as_plain_passes(model, Prefix(list(range(100))), pack)


def test_positions_after_an_image_of_qwens():
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [12, 10, 10]}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    config = AutoConfig.for_model(
        "qwen3_vl",
        text_config=TEXT | {"rope_parameters": rope},
        vision_config=vision | {"out_hidden_size": 64, "deepstack_visual_indexes": [0]},
        image_token_id=250,
        vision_start_token_id=251,
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    head = torch.tensor([[1, 251, *[250] * 12, 252]])
    image = {"pixel_values": torch.randn(48, 1536), "image_grid_thw": torch.tensor([[1, 6, 8]])}
    pictures = Pictures.of({"input_ids": head, "mm_token_type_ids": (head == 250).int(), **image})
    assert_as_plain_passes(model, Prefix([*head[0].tolist(), 3, 4, 5], pictures), **image)
