"""Whether a model fits, by the arithmetic of docs/operations/deploy.md."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from systemone.engines.vllm.sizing import batch_limits, memory_share
from systemone.tools.doctor.findings import GIB, Finding, gib
from systemone.tools.doctor.plan import BFLOAT16_CAPABILITY, FP8_CAPABILITY, Plan
from systemone.tools.doctor.shape import Shape

# An allowance on each device for the libraries, the CUDA graphs and the logits.
FIXED_BYTES = 2 * GIB
ENCODER_FIXED_BYTES = GIB
# With `kv_cache_memory_bytes`, vLLM starts only if this share of the card is free.
FIXED_CACHE_SHARE = 0.92
# A shorter context than this is of no use.
MIN_CONTEXT_TOKENS = 1024
# In a container these hold its limit: cgroups version 2, then 1.
MEMORY_LIMITS = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]


def check_fit(plan: Plan, shape: Shape) -> Iterator[Finding]:
    yield from _check_gpus(plan, shape)
    name, arguments, dtype = plan.entry.name, plan.arguments, plan.dtype(shape)
    cache_width = 1 if "fp8" in str(arguments.get("kv_cache_dtype")) else _width(plan, shape)
    tokens = min(filter(None, [plan.entry.limits.context_tokens, shape.window]), default=0)
    is_fixed = isinstance(length := arguments.get("max_model_len"), int) and length > 0
    tokens = arguments["max_model_len"] if is_fixed else tokens
    split = plan.split if plan.gpus else 1
    weights, base = _weight_bytes(plan, shape), bytes_without_cache(plan, shape)
    available = available_bytes(plan)

    def fits(tokens: int) -> bool:
        cache = shape.cache_bytes(tokens, cache_width) / split
        reserved = arguments.get("kv_cache_memory_bytes") or cache
        return bool(cache <= reserved and base + reserved <= available)

    cache = shape.cache_bytes(tokens, cache_width)
    where = "on the GPU" if split == 1 else f"on each of {split} GPUs"
    fact = (
        f"in {dtype}: {gib(weights)} of weights and {gib(cache)} for {tokens:,} tokens need about "
        f"{gib(base + cache / split)} {where if plan.gpus else 'of memory'}, and it has "
        f"{gib(available)}"
    )
    if reserved := arguments.get("kv_cache_memory_bytes"):
        fact += f", with a KV cache fixed at {gib(reserved)}"
    longest = max((n for n in range(0, tokens, MIN_CONTEXT_TOKENS) if fits(n)), default=0)
    if fits(tokens):
        yield Finding("model", "ok", f"{name} fits {fact}")
    elif not longest:
        yield Finding("model", "problem", f"{name} does not fit {fact}", _remedies(plan, shape))
    elif is_fixed:
        remedy = "leave `max_model_len` out of `engine_args`, so that vLLM fits it to the memory"
        yield Finding("model", "problem", f"{name} does not fit {fact}", remedy)
    else:  # vLLM shortens the context, and transformers takes memory only as a prompt needs it
        fact = f"{name} fits only with prompts of up to about {longest:,} tokens {fact}"
        yield Finding("model", "warning", fact, f"for longer ones, {_remedies(plan, shape)}")


def check_encoder_fit(plan: Plan, shape: Shape) -> Finding:
    """An encoder keeps no cache."""
    needed, available = bytes_without_cache(plan, shape), available_bytes(plan)
    fact = f"on the CPU: it needs about {gib(needed)} of memory, and has {gib(available)}"
    if needed <= available:
        return Finding("model", "ok", f"{plan.entry.name} fits {fact}")
    remedy = "free some memory, or choose a smaller encoder"
    return Finding("model", "problem", f"{plan.entry.name} does not fit {fact}", remedy)


def bytes_without_cache(plan: Plan, shape: Shape) -> float:
    """What each device must hold besides the KV cache."""
    weights = _weight_bytes(plan, shape)
    if plan.is_encoder:  # its first use holds both the original and the converted weights
        return 2 * weights + ENCODER_FIXED_BYTES
    split = plan.split if plan.gpus else 1
    return weights / split + FIXED_BYTES + _activation_bytes(plan, shape, _width(plan, shape))


def _width(plan: Plan, shape: Shape) -> int:
    return 4 if plan.dtype(shape) == "float32" else 2


def _weight_bytes(plan: Plan, shape: Shape) -> int:
    is_fp8 = "fp8" in str(plan.arguments.get("quantization"))
    return shape.weight_bytes(_width(plan, shape), fp8=is_fp8)


def _check_gpus(plan: Plan, shape: Shape) -> Iterator[Finding]:
    name, arguments, used = plan.entry.name, plan.arguments, plan.used_gpus
    if not used or plan.engine != "vllm":
        return
    if len(used) < plan.devices and arguments.get("distributed_executor_backend") != "ray":
        fact = f"{name} is set to use {plan.devices} GPUs, and there are {len(used)}"
        yield Finding("model", "problem", fact, "lower its `*_parallel_size` in `engine_args`")
    if plan.dtype(shape) == "bfloat16" and not plan.has_capability(BFLOAT16_CAPABILITY):
        fact = f"{name} is set to bfloat16, which vLLM cannot run on this GPU"
        yield Finding("model", "problem", fact, "give --dtype float16")
    if arguments.get("quantization") == "fp8_per_channel" and not plan.has_capability(
        FP8_CAPABILITY
    ):
        fact = f"{name} is set to FP8, which needs a GPU of compute capability 8.9 or later"
        yield Finding("model", "problem", fact, "choose the model without FP8")
    if arguments.get("kv_cache_memory_bytes"):
        share = _share(plan) or FIXED_CACHE_SHARE
        if short := [gpu for gpu in used if gpu.free_bytes < share * gpu.total_bytes]:
            wanted, free = gib(share * short[0].total_bytes), gib(short[0].free_bytes)
            fact = f"with a fixed KV cache, vLLM wants {wanted} of the GPU free, and {free} are"
            remedy = "stop what else uses it, or lower `backend.engine_args.gpu_memory_utilization`"
            yield Finding("model", "problem", fact, remedy)


def _share(plan: Plan) -> float | None:
    return memory_share(plan.arguments, len(plan.settings.model))


def available_bytes(plan: Plan) -> float:
    """vLLM takes all of a GPU's free memory, up to its share of the total."""
    models = max(1, len(plan.settings.model))
    if not plan.gpus:
        return free_memory() / models
    free = min(gpu.free_bytes for gpu in plan.used_gpus) / models
    if plan.engine != "vllm" or plan.arguments.get("kv_cache_memory_bytes"):
        return free
    return min(free, (_share(plan) or 1) * min(gpu.total_bytes for gpu in plan.used_gpus))


def _activation_bytes(plan: Plan, shape: Shape, width: int) -> int:
    if not plan.gpus or plan.engine != "vllm":
        return 0  # their steps are small enough for the fixed allowance
    limits = batch_limits(plan.gpus[0].total_bytes * (_share(plan) or 1))
    return shape.activation_bytes(
        plan.arguments.get("max_num_batched_tokens") or limits.tokens, width
    )


def _remedies(plan: Plan, shape: Shape) -> str:
    on_vllm = plan.engine == "vllm" and bool(plan.gpus)
    is_quantised = plan.arguments.get("quantization") or "quantization_config" in shape.config
    applicable = {
        "stop what else uses the GPU": any(
            gpu.free_bytes < 0.9 * gpu.total_bytes for gpu in plan.used_gpus
        ),
        "change `engine_args.kv_cache_memory_bytes`": plan.arguments.get("kv_cache_memory_bytes"),
        "raise `engine_args.tensor_parallel_size`": on_vllm and len(plan.gpus) > plan.devices,
        "give --dtype bfloat16": plan.dtype(shape) == "float32",
        "use FP8 (`engine_args.quantization: fp8_per_channel`)": on_vllm
        and plan.has_capability(FP8_CAPABILITY)
        and not is_quantised,
        "choose a smaller model": True,
    }
    return ", or ".join(remedy for remedy, applies in applicable.items() if applies)


def free_memory() -> int:
    limits = [path.read_text().strip() for path in MEMORY_LIMITS if path.is_file()]
    return min([psutil.virtual_memory().available, *(int(n) for n in limits if n.isdigit())])
