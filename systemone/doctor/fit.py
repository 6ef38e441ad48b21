"""Whether a model fits, by the arithmetic of docs/deploy.md."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from msgspec import Struct

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.doctor.driver import Gpu
from systemone.doctor.findings import GIB, Finding, gib
from systemone.doctor.shape import Shape
from systemone.protocol.errors import SetupError

# An allowance for activations, graphs and the libraries themselves, on each device.
WORKING_BYTES = 2 * GIB
# The part of a card that vLLM takes for itself, or near it.
VLLM_SHARE = 0.9
BFLOAT16_CAPABILITY = (8, 0)
# In a container these hold its limit: cgroups version 2, then 1.
MEMORY_LIMITS = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]


class Plan(Struct, frozen=True):
    """How a model would run."""

    entry: Entry
    settings: Settings
    engine: str
    gpus: list[Gpu]

    def __post_init__(self) -> None:
        for name, value in self.arguments.items():
            counted = name.endswith("_parallel_size") or name == "gpu_memory_utilization"
            if counted and not (isinstance(value, int | float) and value > 0):
                raise SetupError(f"engine_args.{name}: is {value!r}; give a number above 0")

    @property
    def arguments(self) -> dict[str, Any]:
        given = self.entry.engine_args | self.settings.backend.engine_args
        return given if self.engine == "vllm" else {}

    @property
    def split(self) -> int:
        """The devices that share one copy of the weights."""
        return self._size("tensor") * self._size("pipeline")

    @property
    def devices(self) -> int:
        return self.split * self._size("data")

    def _size(self, parallelism: str) -> int:
        return int(self.arguments.get(f"{parallelism}_parallel_size", 1))


def check_fit(plan: Plan, shape: Shape) -> Iterator[Finding]:
    name, arguments = plan.entry.name, plan.arguments
    dtype = _dtype(plan, shape)
    used = plan.gpus[: plan.devices]
    if used and len(used) < plan.devices and arguments.get("distributed_executor_backend") != "ray":
        fact = f"{name} is set to use {plan.devices} GPUs, and there are {len(used)}"
        yield Finding("model", "problem", fact, "lower its `*_parallel_size` in `engine_args`")
    if plan.engine == "vllm" and dtype == "bfloat16" and not _has_bfloat16(used):
        fact = f"{name} is set to bfloat16, which vLLM cannot run on this GPU"
        yield Finding("model", "problem", fact, "give --dtype float16")

    width = 4 if dtype == "float32" else 2
    weights = shape.weight_bytes(1 if "fp8" in str(arguments.get("quantization")) else width)
    tokens = min(filter(None, [plan.entry.limits.context_tokens, shape.window]), default=0)
    if isinstance(arguments.get("max_model_len"), int):
        tokens = arguments["max_model_len"]
    cache = shape.cache_bytes(tokens, 1 if "fp8" in str(arguments.get("kv_cache_dtype")) else width)
    split = plan.split if used else 1
    needed = (weights + cache) / split + WORKING_BYTES

    room = min(gpu.free_bytes for gpu in used) if used else free_memory()
    if used and plan.engine == "vllm":
        share = VLLM_SHARE / max(1, len(plan.settings.model))
        share = float(arguments.get("gpu_memory_utilization", share))
        claimed = int(share * min(gpu.total_bytes for gpu in used))
        if claimed > room:
            fact = f"vLLM claims {gib(claimed)} of the GPU for {name}, and {gib(room)} are free"
            remedy = "stop what else uses it, or lower `backend.engine_args.gpu_memory_utilization`"
            yield Finding("model", "problem", fact, remedy)
        room = min(room, claimed)
    elif len(plan.settings.model) > 1:
        room //= len(plan.settings.model)

    where = "of memory" if not used else "on the GPU" if split == 1 else f"on each of {split} GPUs"
    fact = (
        f"in {dtype}: {gib(weights)} of weights and {gib(cache)} for {tokens:,} tokens "
        f"need about {gib(needed)} {where}, and it has {gib(room)}"
    )
    shorter = "lower `limits.context_tokens` in its catalog entry"
    if needed <= room:
        yield Finding("model", "ok", f"{name} fits {fact}")
    elif weights / split + WORKING_BYTES > room:
        remedies = ["choose a smaller model"]
        if dtype == "float32":
            remedies.insert(0, "give --dtype bfloat16")
        if len(plan.gpus) > plan.devices and plan.engine == "vllm":
            remedies.insert(0, "raise `engine_args.tensor_parallel_size`")
        yield Finding("model", "problem", f"{name} does not fit {fact}", ", or ".join(remedies))
    elif plan.engine == "vllm":
        remedy = f"{shorter}, or set `backend.engine_args.max_model_len`"
        yield Finding("model", "problem", f"{name} does not fit {fact}", remedy)
    else:  # transformers takes memory only as a prompt needs it
        yield Finding("model", "warning", f"{name} fits only with short prompts {fact}", shorter)


def free_memory() -> int:
    limits = [path.read_text().strip() for path in MEMORY_LIMITS if path.is_file()]
    return min([psutil.virtual_memory().available, *(int(n) for n in limits if n.isdigit())])


def _dtype(plan: Plan, shape: Shape) -> str:
    for chosen in (plan.settings.backend.dtype, plan.arguments.get("dtype", "auto")):
        if chosen != "auto":
            return {"float": "float32", "half": "float16"}.get(chosen, str(chosen))
    if not plan.gpus:
        return "float32"
    if plan.engine == "vllm" and shape.dtype != "float16":  # it halves float32 by itself
        return "bfloat16" if _has_bfloat16(plan.gpus[: plan.devices]) else "float16"
    return shape.dtype


def _has_bfloat16(gpus: list[Gpu]) -> bool:
    return all(gpu.capability >= BFLOAT16_CAPABILITY for gpu in gpus)
