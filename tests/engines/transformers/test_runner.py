"""A shared prefix and packed suffixes give what one plain pass over each whole prompt gives."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from systemone.engines.base import Prefix, ScoreRequest
from systemone.engines.transformers import runner
from systemone.engines.transformers.runner import ImageInputs, ModelRunner
from tests.engines.tiny import SHAPE

REQUESTS = [ScoreRequest(list(range(10 + n, 10 + 2 * n)), [5, 6, 7]) for n in (3, 9, 1, 50)]
TEXT = SHAPE | {"vocab_size": 256}


def assert_matches_full_forward(model, prefix, pack=True, **inputs):
    runner = ModelRunner(model.eval(), pack=pack)
    for was_cached in (False, True):
        state, cached = runner.prefill(prefix, None)
        assert cached is was_cached
        for request, (_, logprobs) in zip(
            REQUESTS, list(runner.score(state, REQUESTS)), strict=True
        ):
            tokens = torch.tensor([prefix.tokens + request.suffix])
            kinds = {"mm_token_type_ids": (tokens == 250).int()} if inputs else {}
            whole = model(input_ids=tokens, **inputs, **kinds).logits[0, -1].log_softmax(-1)
            assert logprobs == pytest.approx(whole[request.targets].tolist(), abs=1e-3)
    assert not runner.prefill(prefix, "another account")[1]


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
    monkeypatch.setattr(runner, "MAX_BATCHED_TOKENS", 40)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **TEXT | options))
    assert_matches_full_forward(model, Prefix(list(range(100))), pack)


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
    images = ImageInputs.of({"input_ids": head, "mm_token_type_ids": (head == 250).int(), **image})
    assert_matches_full_forward(model, Prefix([*head[0].tolist(), 3, 4, 5], images), **image)
