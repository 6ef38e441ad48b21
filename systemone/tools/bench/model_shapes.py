"""The configs of models that are run with random weights, which cost the same time as real ones."""

from pathlib import Path
from typing import Any

from systemone.config.catalog import load_catalog
from systemone.engines.checkpoint import on_disk, snapshot
from systemone.engines.synthetic import save_random_weights, save_without_weights
from systemone.protocol.errors import SetupError

TOKENIZER_MODEL = "smollm2-135m"
_COMMON = {"dtype": "bfloat16", "tie_word_embeddings": True}


def _with_vision(
    architecture: str, model_type: str, text: dict[str, Any], **vision: Any
) -> dict[str, Any]:
    vision = {
        "depth": 1,
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_heads": 2,
        "patch_size": 16,
        "out_hidden_size": text["hidden_size"],
        "initializer_range": text.get("initializer_range", 0.02),
        **vision,
    }
    names = {"architectures": [architecture], "model_type": model_type}
    return _COMMON | names | {"text_config": _COMMON | text, "vision_config": vision}


def _mrope(*sections: int, **more: float) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": 10_000_000, "mrope_interleaved": True}
    return {"rope_parameters": {**rope, "mrope_section": list(sections), **more}}


_QWEN3_4B = _COMMON | {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 36,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "max_position_embeddings": 262_144,
    "rope_theta": 5_000_000,
}
_HYBRID_LAYERS = ["linear_attention"] * 3 + ["full_attention"]
_QWEN35_4B = {
    "num_hidden_layers": 32,
    "layer_types": _HYBRID_LAYERS * 8,
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "attn_output_gate": True,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_value_head_dim": 128,
    "mamba_ssm_dtype": "float32",
    "vocab_size": 248_320,
    "max_position_embeddings": 262_144,
    **_mrope(11, 11, 10, partial_rotary_factor=0.25),
}
_SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "vocab_size": 0,  # it grows to the tokenizer's
    "max_position_embeddings": 16_384,
    # Large enough for a wrong position, mask or state to show in the answers.
    "initializer_range": 0.1,
}
_SMALL_HYBRID = _QWEN35_4B | _SMALL | {
    "layer_types": _HYBRID_LAYERS[2:],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    **_mrope(3, 3, 2, partial_rotary_factor=0.25),
}  # fmt: skip
_HYBRID = ("Qwen3_5ForConditionalGeneration", "qwen3_5")

MODEL_SHAPES = {
    "qwen3-4b": _QWEN3_4B,
    # Its vision tower is a small one, which text requests never run.
    "qwen3.5-4b": _with_vision(*_HYBRID, _QWEN35_4B),
    "small-dense": _with_vision(
        "Qwen3VLForConditionalGeneration",
        "qwen3_vl",
        _SMALL | _mrope(12, 10, 10),
        deepstack_visual_indexes=[0],
    ),
    "small-hybrid": _with_vision(*_HYBRID, _SMALL_HYBRID),
    # So little arithmetic that the servers' own work is all that is left to measure.
    "one-layer": _QWEN3_4B
    | {
        "num_hidden_layers": 1,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "vocab_size": 0,
    },
}


def is_hybrid(name: str) -> bool:
    return bool(MODEL_SHAPES[name]["model_type"] == _HYBRID[1])


def write_model(name: str, tokenizer: Path | None, parent: Path, *, weights: bool) -> Path:
    """A folder under `parent`. Without `weights`, vLLM must fill them in: `load_format: dummy`."""
    folder = parent / name
    save_without_weights(folder, MODEL_SHAPES[name], tokenizer or _default_tokenizer())
    if weights:
        save_random_weights(folder)
    return folder


def _default_tokenizer() -> Path:
    source = load_catalog().find(TOKENIZER_MODEL).source
    try:
        return on_disk(source) or snapshot(source, ["tokenizer*.json"])
    except Exception as error:
        raise SetupError(
            f"the tokenizer of {source.hub} could not be downloaded ({type(error).__name__}); "
            "give --tokenizer a folder with any chat model's tokenizer.json and "
            "tokenizer_config.json"
        ) from error
