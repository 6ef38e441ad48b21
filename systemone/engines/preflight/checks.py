"""The checks of a machine and a model. A start makes those that can keep it from working."""

import logging
import os
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from systemone.config.catalog import Catalog, Entry
from systemone.config.settings import Settings
from systemone.engines import hardware
from systemone.engines.hardware import GIB, Gpu
from systemone.engines.preflight import memory
from systemone.engines.preflight.placement import (
    BFLOAT16_CAPABILITY,
    FP8_CAPABILITY,
    INSTALL_VLLM,
    NEVER_FLOAT16,
    Placement,
    choose_engine,
    place,
    torch_fits_driver,
)
from systemone.engines.preflight.size import listed_size, measure
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)

# CUDA 13, and so the official builds of vLLM and PyTorch, have no kernels for older cards.
OLDEST_CAPABILITY = (7, 5)
# NVIDIA's first driver for each major version of CUDA.
FIRST_DRIVERS = {12: 525, 13: 580}
# vLLM does not list these, but their activations have been reported to pass float16's range.
OVERFLOW_IN_FLOAT16 = NEVER_FLOAT16 | {"gemma3n", "gemma3n_text", "gemma4", "gemma4_text"}
# With `kv_cache_memory_bytes`, vLLM starts only if this share of the card is free.
FIXED_CACHE_SHARE = 0.92
USE_THE_CPU = (
    "To use the CPU, start with this variable empty: CUDA_VISIBLE_DEVICES= systemone serve"
)


class Finding(Struct, frozen=True):
    topic: str
    # A problem keeps the server from starting; a warning costs speed or certainty.
    status: Literal["ok", "warning", "problem"]
    fact: str
    remedy: str | None = None


def default_model(catalog: Catalog, settings: Settings) -> Entry:
    """By the card's whole memory, so that what else runs on it never changes the model."""
    larger, smaller = catalog.default(gpu=True), catalog.default(gpu=False)
    placement = place(larger, settings, listed_size(larger))
    if not placement.gpus:
        return smaller
    if placement.arguments.keys() - {"dtype"} or larger == smaller:
        return larger  # the user has tuned the engine for it
    if (needed := memory.bytes_without_cache(placement)) <= placement.budget:
        return larger
    log.warning(
        "%s needs over %s and the GPU has %s, so the weaker %s is the default here. "
        "`systemone models` lists the others that fit",
        *(larger.name, gib(needed), gib(placement.budget), smaller.name),
    )
    return smaller


def check_start(entry: Entry, settings: Settings) -> None:
    """Raises for a start on a GPU that cannot work. It downloads no weights."""
    engine, gpus = choose_engine(settings)
    try:
        size = measure(entry) if gpus else listed_size(entry)
    except SetupError:
        size = listed_size(entry)  # the download or the engine says what is wrong
    placement = place(entry, settings, size)
    if placement.is_encoder:
        return
    findings = [check_engine(placement), *check_support(placement)]
    if gpus:
        findings = [check_cuda(), *map(check_card, placement.used_gpus), *findings]
    elif engine == "transformers" and hardware.visible_gpus():
        findings.append(as_warning(check_cuda()))
    if size.parameters and not any(finding.status == "problem" for finding in findings):
        fit = check_fit(placement, memory.available_bytes(placement))
        # The estimate knows nothing of swap, and little of what vLLM's arguments can save.
        is_sure = gpus and placement.arguments in ({}, {"quantization": "fp8_per_channel"})
        if fit.status == "problem":
            findings.append(fit if is_sure else as_warning(fit))
    for finding in findings:
        if finding.status == "problem":
            raise SetupError(f"{finding.fact}; {finding.remedy}.\n{USE_THE_CPU}")
    for finding in findings:
        if finding.status == "warning":
            log.warning("%s; %s", finding.fact, finding.remedy)


def check_cuda() -> Finding:
    """Of a driver that has found a GPU."""
    driver, built = hardware.find_driver(), hardware.cuda_of_torch()
    assert driver is not None
    fact = f"NVIDIA's driver runs CUDA up to {dotted(driver.cuda)}"
    if built is None:
        return Finding("driver", "problem", f"{fact}, but torch is without CUDA", INSTALL_VLLM)
    fact += f", and torch is built for {dotted(built)}"
    if torch_fits_driver():
        return Finding("driver", "ok", fact)
    first = f" ({FIRST_DRIVERS[built[0]]} or later)" if built[0] in FIRST_DRIVERS else ""
    return Finding("driver", "problem", fact, f"upgrade to a driver for CUDA {built[0]}{first}")


def check_card(gpu: Gpu) -> Finding:
    topic, fact = f"GPU {gpu.device}", f"{gpu.name} has compute capability {dotted(gpu.capability)}"
    if gpu.capability >= OLDEST_CAPABILITY or (hardware.cuda_of_torch() or (0, 0)) < (13, 0):
        return Finding(topic, "ok", fact)
    remedy = f"use a card of {dotted(OLDEST_CAPABILITY)} or later, such as a T4"
    return Finding(topic, "problem", f"{fact}, for which CUDA 13 has no kernels", remedy)


def check_engine(placement: Placement) -> Finding:
    if placement.uses_ray and not (placement.on_vllm_gpu or placement.is_encoder):
        fact = "`engine_args` asks for Ray, for which vLLM needs a GPU on this machine too"
        return Finding("engine", "problem", fact, "run the server on one of the nodes with a GPU")
    is_chosen = placement.settings.backend.engine != "auto" or placement.is_encoder
    if not is_chosen and hardware.visible_gpus() and placement.engine != "vllm":
        fact = "there is a GPU but no vLLM for it, which is much faster than transformers"
        return Finding("engine", "warning", fact, INSTALL_VLLM)
    device = "GPU" if placement.gpus else "CPU"
    return Finding("engine", "ok", f"{placement.engine}, on the {device}")


def check_support(placement: Placement) -> Iterator[Finding]:
    """What vLLM needs on a GPU besides memory."""
    if placement.on_vllm_gpu:
        yield from _check_host(placement)
        yield from _check_precision(placement)
        yield from _check_arguments(placement)


def check_fit(placement: Placement, available: float) -> Finding:
    name, arguments = placement.entry.name, placement.arguments
    base, split = memory.bytes_without_cache(placement), placement.split
    if placement.is_encoder:  # it keeps no cache
        fact = f"on the CPU: it needs about {gib(base)} of memory, and has {gib(available)}"
        if base <= available:
            return Finding("model", "ok", f"{name} fits {fact}")
        remedy = "free some memory, or choose a smaller encoder"
        return Finding("model", "problem", f"{name} does not fit {fact}", remedy)

    limits = [placement.entry.limits.context_tokens, placement.size.window]
    is_fixed = isinstance(length := arguments.get("max_model_len"), int) and length > 0
    tokens = arguments["max_model_len"] if is_fixed else min(filter(None, limits), default=0)
    cache = memory.cache_bytes(placement, tokens)
    where = "on the GPU" if split == 1 else f"on each of {split} GPUs"
    fact = (
        f"in {placement.dtype}: {gib(memory.weight_bytes(placement))} of weights and {gib(cache)} "
        f"for {tokens:,} tokens need about {gib(base + cache / split)} "
        f"{where if placement.gpus else 'of memory'}, and it has {gib(available)}"
    )
    if reserved := arguments.get("kv_cache_memory_bytes"):
        fact += f", with a KV cache fixed at {gib(reserved)}"
    longest = memory.longest_prompt(placement, tokens, available)
    if longest == tokens:
        return Finding("model", "ok", f"{name} fits {fact}")
    if longest is None:
        return Finding("model", "problem", f"{name} does not fit {fact}", _remedies(placement))
    if is_fixed:
        remedy = "leave `max_model_len` out of `engine_args`, so that vLLM fits it to the memory"
        return Finding("model", "problem", f"{name} does not fit {fact}", remedy)
    # vLLM shortens the context, and transformers takes memory only as a prompt needs it.
    fact = f"{name} fits only with prompts of up to about {longest:,} tokens {fact}"
    return Finding("model", "warning", fact, f"for longer ones, {_remedies(placement)}")


def gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB"


def dotted(version: tuple[int, int]) -> str:
    return "{}.{}".format(*version)


def as_warning(finding: Finding) -> Finding:
    return structs.replace(finding, status="warning") if finding.status == "problem" else finding


def _check_host(placement: Placement) -> Iterator[Finding]:
    """vLLM compiles kernels as it starts. A minimal server often lacks a compiler."""
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        yield Finding("compiler", "problem", "there is no C compiler for Triton", "install gcc")
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        fact = "Python.h, which Triton compiles against, is missing"
        yield Finding("compiler", "problem", fact, "install Python's headers (python3-dev)")
    if not os.access(home := os.path.expanduser("~"), os.W_OK):
        fact = f"{home} is not writable, and compiled kernels are kept there"
        yield Finding("home", "warning", fact, "set HOME to a folder of this user's")
    if placement.devices > 1 and (shared := shutil.disk_usage("/dev/shm").free) < GIB:
        fact = f"/dev/shm has {gib(shared)} free, and the GPUs' workers communicate through it"
        yield Finding("memory", "warning", fact, "give the container `--shm-size 2g`")


def _check_precision(placement: Placement) -> Iterator[Finding]:
    name, size, dtype = placement.entry.name, placement.size, placement.dtype
    has_bfloat16 = placement.has_capability(BFLOAT16_CAPABILITY)
    overflows = size.model_type in OVERFLOW_IN_FLOAT16
    if dtype == "bfloat16" and not has_bfloat16:
        fact = f"{name} is set to bfloat16, which vLLM cannot run on this GPU"
        yield Finding("model", "problem", fact, f"give --dtype float{32 if overflows else 16}")
    elif dtype == "float16" and overflows:
        fact = f"{name} would run in float16, in which its activations overflow"
        remedy = f"give --dtype {'bfloat16' if has_bfloat16 else 'float32'}"
        yield Finding("model", "problem", fact, remedy)
    elif dtype == "float16" and size.dtype != dtype and not placement.given_dtype:
        fact = f"this GPU lacks bfloat16, so {name} runs in float16, whose range is narrower"
        remedy = "check it once with `systemone selftest`, then give --dtype float16"
        yield Finding("model", "warning", fact, remedy)
    is_fp8 = placement.arguments.get("quantization") == "fp8_per_channel"
    if is_fp8 and not placement.has_capability(FP8_CAPABILITY):
        fact = f"{name} is set to FP8, which needs a GPU of compute capability 8.9 or later"
        yield Finding("model", "problem", fact, "choose the model without FP8")


def _check_arguments(placement: Placement) -> Iterator[Finding]:
    name, arguments, used = placement.entry.name, placement.arguments, placement.used_gpus
    if len(used) < placement.devices and not (placement.uses_ray or arguments.get("nnodes")):
        fact = f"{name} is set to use {placement.devices} GPUs, and there are {len(used)}"
        yield Finding("model", "problem", fact, "lower its `*_parallel_size` in `engine_args`")
    if placement.settings.backend.deterministic and placement.size.state_bytes(1):
        fact = f"{name} is a hybrid model, for which vLLM has no batch-invariant kernels"
        yield Finding("model", "problem", fact, "turn `backend.deterministic` off")
    for gpu in used if arguments.get("kv_cache_memory_bytes") else ():
        wanted, free = (placement.share or FIXED_CACHE_SHARE) * gpu.total_bytes, gpu.free_bytes()
        if free < wanted:
            fact = f"with a fixed KV cache, vLLM wants {gib(wanted)} free, and {gib(free)} are"
            remedy = "stop what else uses the GPU, or lower `engine_args.gpu_memory_utilization`"
            yield Finding("model", "problem", fact, remedy)


def _remedies(placement: Placement) -> str:
    arguments, size, on_vllm = placement.arguments, placement.size, placement.on_vllm_gpu
    is_quantised = arguments.get("quantization") or "quantization_config" in size.config
    applicable = {
        "stop what else uses the GPU": any(
            gpu.free_bytes() < 0.9 * gpu.total_bytes for gpu in placement.used_gpus
        ),
        "change `engine_args.kv_cache_memory_bytes`": arguments.get("kv_cache_memory_bytes"),
        "lower `engine_args.max_num_seqs`": arguments.get("max_num_seqs") and size.state_bytes(1),
        "raise `engine_args.tensor_parallel_size`": on_vllm
        and len(placement.gpus) > placement.devices,
        "give --dtype bfloat16": placement.dtype == "float32"
        and placement.has_capability(BFLOAT16_CAPABILITY),
        "use FP8 (`engine_args.quantization: fp8_per_channel`)": on_vllm
        and placement.has_capability(FP8_CAPABILITY)
        and not is_quantised,
        "choose a smaller model from `systemone models`": True,
    }
    return ", or ".join(remedy for remedy, applies in applicable.items() if applies)
