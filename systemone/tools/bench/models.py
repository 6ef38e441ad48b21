"""The shapes of models that are run with random weights, and the least time that a model needs."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec
from tokenizers import Tokenizer

from systemone.config.catalog import load_catalog
from systemone.engines.checkpoint import on_disk, snapshot
from systemone.engines.synthetic import save_random_weights, save_without_weights
from systemone.protocol.errors import SetupError
from systemone.tools.bench.content import Question

TOKENIZER_MODEL = "smollm2-135m"
_COMMON = {"dtype": "bfloat16", "tie_word_embeddings": True}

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
_HYBRID = ("Qwen3_5ForConditionalGeneration", "qwen3_5")

BYTES_PER_WEIGHT = {"float32": 4, "float16": 2, "bfloat16": 2}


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
_SMALL_HYBRID = _QWEN35_4B | _SMALL | {
    "layer_types": _HYBRID_LAYERS[2:],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    **_mrope(3, 3, 2, partial_rotary_factor=0.25),
}  # fmt: skip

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


class Rates(msgspec.Struct, frozen=True):
    flops: float
    bytes_per_second: float

    def __str__(self) -> str:
        return f"{self.flops / 1e12:.3g} TFLOP/s and {self.bytes_per_second / 1e9:,.0f} GB/s"


class Architecture(msgspec.Struct, frozen=True):
    """What the floor needs of the config.json of a model with gated MLPs and no experts."""

    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int
    head_dim: int | None = None
    layer_types: list[Literal["full_attention", "linear_attention"]] | None = None
    # The rest describe a hybrid of Qwen3.5's kind, whose linear attention is Gated DeltaNet.
    attn_output_gate: bool = False
    linear_num_key_heads: int = 0
    linear_key_head_dim: int = 0
    linear_num_value_heads: int = 0
    linear_value_head_dim: int = 0

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def linear_layers(self) -> int:
        return (self.layer_types or []).count("linear_attention")

    @property
    def full_layers(self) -> int:
        return self.num_hidden_layers - self.linear_layers

    @property
    def layer_weights(self) -> int:
        heads = (
            2 + self.attn_output_gate
        ) * self.num_attention_heads + 2 * self.num_key_value_heads
        # Queries and keys; then values, their gate and the output.
        linear = 2 * self.linear_num_key_heads * self.linear_key_head_dim
        linear += 3 * self.linear_num_value_heads * self.linear_value_head_dim
        widths = self.full_layers * heads * self.head_width + self.linear_layers * linear
        return self.hidden_size * (widths + self.num_hidden_layers * 3 * self.intermediate_size)

    def seconds(self, state: int, questions: list[int], dtype: str, rates: Rates) -> float:
        """One pass over the weights, or the arithmetic of the distinct tokens if that is longer."""
        weights = self.layer_weights + self.vocab_size * self.hidden_size
        pairs = state**2 / 2 + sum(length * (state + length / 2) for length in questions)
        per_pair = 4 * self.full_layers * self.num_attention_heads * self.head_width
        # A token reads the recurrent state twice and updates it once.
        recurrent = self.linear_num_value_heads * self.linear_value_head_dim
        recurrent *= 3 * self.linear_layers * self.linear_key_head_dim
        flops = 2 * (self.layer_weights + recurrent) * (state + sum(questions)) + per_pair * pairs
        return max(weights * BYTES_PER_WEIGHT[dtype] / rates.bytes_per_second, flops / rates.flops)


class _Body(msgspec.Struct):
    state: str
    questions: dict[str, Question]


class Floor:
    """Only the caller's own words are counted: a server's template is its overhead."""

    def __init__(self, model: Path, dtype: str) -> None:
        config = json.loads((model / "config.json").read_bytes())
        config = config.get("text_config", config)
        if any("experts" in key and value for key, value in config.items()):
            raise SetupError("the floor is not known for a mixture of experts")
        if dtype not in BYTES_PER_WEIGHT:
            raise SetupError("the floor is not known for a quantised model")
        try:
            self._model = msgspec.convert(config, Architecture)
            self._tokenizer = Tokenizer.from_buffer((model / "tokenizer.json").read_bytes())
        except (OSError, ValueError) as error:
            raise SetupError(f"the floor is not known for {model}: {error}") from error
        self._dtype = dtype

    def milliseconds(self, body: bytes, rates: Rates) -> float:
        request = msgspec.json.decode(body, type=_Body)
        questions = [self._count(_words(question)) for question in request.questions.values()]
        return 1000 * self._model.seconds(self._count(request.state), questions, self._dtype, rates)

    def _count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))


def _words(question: Question) -> str:
    options = question.criteria or []
    if isinstance(options, dict):
        options = [f"{name}: {description}" for name, description in options.items()]
    return "\n".join([question.instructions, *options])
