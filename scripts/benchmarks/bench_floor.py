"""The least time in which this hardware could answer a request, whatever the server."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from tokenizers import Tokenizer

from systemone.bench.questions import Question
from systemone.protocol.errors import SetupError

BYTES_PER_WEIGHT = {"float32": 4, "float16": 2, "bfloat16": 2}
# The side of a product large enough to keep the device's arithmetic units busy.
MATRIX_SIDE = {"cuda": 8_192, "cpu": 2_048}
TIMINGS = 10


class Rates(msgspec.Struct, frozen=True):
    flops: float
    bytes_per_second: float

    def __str__(self) -> str:
        return f"{self.flops / 1e12:.3g} TFLOP/s and {self.bytes_per_second / 1e9:,.0f} GB/s"


class Dense(msgspec.Struct, frozen=True):
    """What the floor needs of the config.json of a dense model with a gated MLP."""

    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int
    head_dim: int | None = None

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def layer_weights(self) -> int:
        attention = 2 * (self.num_attention_heads + self.num_key_value_heads) * self.head_width
        return self.num_hidden_layers * self.hidden_size * (attention + 3 * self.intermediate_size)

    def seconds(self, state: int, questions: list[int], dtype: str, rates: Rates) -> float:
        """One pass over the weights, or the arithmetic of the distinct tokens if that is longer."""
        weights = self.layer_weights + self.vocab_size * self.hidden_size
        pairs = state**2 / 2 + sum(length * (state + length / 2) for length in questions)
        per_pair = 4 * self.num_hidden_layers * self.num_attention_heads * self.head_width
        flops = 2 * self.layer_weights * (state + sum(questions)) + per_pair * pairs
        return max(weights * BYTES_PER_WEIGHT[dtype] / rates.bytes_per_second, flops / rates.flops)


class _Body(msgspec.Struct):
    state: str
    questions: dict[str, Question]


class Floor:
    """Only the caller's own words are counted: a server's template is its overhead."""

    def __init__(self, model: Path, dtype: str) -> None:
        config = json.loads((model / "config.json").read_bytes())
        remedy = "Pass --no-floor."
        if any("experts" in key and value for key, value in config.items()):
            raise SetupError(f"The floor is known for dense models only. {remedy}")
        try:
            self._model = msgspec.convert(config, Dense)
            self._tokenizer = Tokenizer.from_buffer((model / "tokenizer.json").read_bytes())
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot work out the floor of {model}: {error}. {remedy}") from error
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


def measure_rates(device: str, dtype: str) -> Rates:
    """The best of several large matrix products, and of several reads of a gibibyte."""
    import torch

    def best(work: Callable[[], object]) -> float:
        timings = []
        for _ in range(TIMINGS):
            started = time.perf_counter()
            work()
            if device == "cuda":
                torch.cuda.synchronize()
            timings.append(time.perf_counter() - started)
        return min(timings)

    side = MATRIX_SIDE[device]
    matrix = torch.randn(side, side, device=device, dtype=getattr(torch, dtype))
    block = torch.ones(2**28, device=device, dtype=torch.float32)
    return Rates(2 * side**3 / best(lambda: matrix @ matrix), block.nbytes / best(block.sum))
