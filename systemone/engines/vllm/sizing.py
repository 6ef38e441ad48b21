"""How much of a GPU an engine takes, and the batch limits that suit it. `doctor` uses these too."""

from typing import Any

from msgspec import Struct

GIB = 1 << 30


class BatchLimits(Struct, frozen=True):
    sequences: int
    tokens: int
    # The largest step that has a CUDA graph. Beyond it, arithmetic hides the cost of launches.
    graph_tokens: int


def batch_limits(memory_bytes: float) -> BatchLimits:
    """Activations and CUDA graphs grow with these limits, and take memory from the KV cache."""
    if memory_bytes < 20 * GIB:
        return BatchLimits(sequences=128, tokens=4096, graph_tokens=4096)
    if memory_bytes < 36 * GIB:
        return BatchLimits(sequences=256, tokens=8192, graph_tokens=4096)
    return BatchLimits(sequences=256, tokens=16_384, graph_tokens=8192)


def memory_share(engine_args: dict[str, Any], models: int) -> float | None:
    """The most that one engine may take of a card. With None, vLLM takes all that is free."""
    if isinstance(given := engine_args.get("gpu_memory_utilization"), int | float):
        return given
    return 0.9 / models if models > 1 else None
