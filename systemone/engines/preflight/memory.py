"""What a model needs of a device's memory, and the batch limits that suit what is left."""

import math

from msgspec import Struct

from systemone.engines import hardware
from systemone.engines.hardware import GIB
from systemone.engines.preflight.placement import Placement

# An allowance on each device for the libraries, the CUDA graphs and the logits.
FIXED_BYTES = 2 * GIB
ENCODER_FIXED_BYTES = GIB
# A shorter context than this is of no use.
MIN_CONTEXT_TOKENS = 1024
MIN_SEQUENCES = 16


class BatchLimits(Struct, frozen=True):
    sequences: int
    tokens: int
    # The largest step that has a CUDA graph. Beyond it, arithmetic hides the cost of launches.
    graph_tokens: int


def batch_limits(placement: Placement) -> BatchLimits:
    """vLLM's on a GPU. It refuses a hybrid model with less than a cache block for each sequence."""
    limits = _limits_of_card(placement.budget)
    if not (block := placement.size.state_block_bytes(_width(placement)) / placement.split):
        return limits
    cache = placement.arguments.get("kv_cache_memory_bytes")
    # Half, since the memory that is left is only an estimate.
    blocks = (cache or available_bytes(placement) - bytes_without_cache(placement)) / block / 2
    sequences = min(limits.sequences, max(MIN_SEQUENCES, int(blocks) // 8 * 8))
    return BatchLimits(sequences, limits.tokens, limits.graph_tokens)


def available_bytes(placement: Placement, unloaded: int = 1) -> float:
    """On each device, for one of the `unloaded` models that are to share what is free now."""
    if not placement.gpus:
        return hardware.free_memory() / unloaded
    free = min(gpu.free_bytes() for gpu in placement.used_gpus) / unloaded
    is_capped = placement.on_vllm_gpu and not placement.arguments.get("kv_cache_memory_bytes")
    return min(free, placement.budget) if is_capped else free


def weight_bytes(placement: Placement) -> int:
    is_fp8 = "fp8" in str(placement.arguments.get("quantization"))
    return placement.size.weight_bytes(_width(placement), fp8=is_fp8)


def bytes_without_cache(placement: Placement) -> float:
    """What each device must hold besides the KV cache."""
    if placement.is_encoder:  # its first use holds both the original and the converted weights
        return 2 * weight_bytes(placement) + ENCODER_FIXED_BYTES
    step = 0  # elsewhere a step is small enough for the fixed allowance
    if placement.on_vllm_gpu:
        given = placement.arguments.get("max_num_batched_tokens")
        step = given or _limits_of_card(placement.budget).tokens
    activations = placement.size.activation_bytes(step, _width(placement))
    return weight_bytes(placement) / placement.split + FIXED_BYTES + activations


def cache_bytes(placement: Placement, tokens: int) -> float:
    """The least cache, over all devices, with which prompts of this length are answered."""
    size, arguments, width = placement.size, placement.arguments, _width(placement)
    prompt = size.cache_bytes(tokens, 1 if "fp8" in str(arguments.get("kv_cache_dtype")) else width)
    if not placement.on_vllm_gpu:
        return prompt + size.state_bytes(width)
    # vLLM reserves a state before a step, one after it and one to keep.
    prompt += 3 * size.state_bytes(width)
    sequences: int = arguments.get("max_num_seqs") or MIN_SEQUENCES
    return max(prompt, sequences * size.state_block_bytes(width))


def longest_prompt(placement: Placement, wanted: int, available: float) -> int | None:
    """`wanted`, or the most tokens below it that fit. None where no useful prompt does."""
    room = available - bytes_without_cache(placement)
    if reserved := placement.arguments.get("kv_cache_memory_bytes"):
        room = reserved if reserved <= room else -math.inf
    lengths = [*range(MIN_CONTEXT_TOKENS, wanted, MIN_CONTEXT_TOKENS), wanted]
    fitting = (n for n in lengths if cache_bytes(placement, n) / placement.split <= room)
    return max(fitting, default=None)


def _limits_of_card(budget: float) -> BatchLimits:
    """Activations and CUDA graphs grow with these limits, and take memory from the KV cache."""
    if budget < 20 * GIB:
        return BatchLimits(sequences=128, tokens=4096, graph_tokens=4096)
    if budget < 36 * GIB:
        return BatchLimits(sequences=256, tokens=8192, graph_tokens=4096)
    return BatchLimits(sequences=256, tokens=16_384, graph_tokens=8192)


def _width(placement: Placement) -> int:
    return 4 if placement.dtype == "float32" else 2
