"""The least time in which this hardware could answer a request, whatever the server."""

import json
from pathlib import Path
from typing import Literal

import msgspec
from tokenizers import Tokenizer

from systemone.protocol.errors import SetupError
from systemone.tools.bench.questions import Question

BYTES_PER_WEIGHT = {"float32": 4, "float16": 2, "bfloat16": 2}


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
