"""The environment and the arguments that vLLM starts with."""

import os
from typing import Any

from systemone.config.catalog import Entry
from systemone.config.limits import limits_for
from systemone.config.settings import MIB, BackendSettings, Settings
from systemone.engines import hardware
from systemone.engines.checkpoint import Checkpoint
from systemone.engines.identity import with_float32_head
from systemone.engines.preflight import memory
from systemone.engines.preflight.placement import Placement, place
from systemone.engines.preflight.size import size_in
from systemone.engines.vllm import child

# The user's keys in these arguments are added to ours, as `with_float32_head` does for
# `hf_overrides`. Any other argument replaces ours whole.
MERGED_ARGUMENTS = ("compilation_config", "additional_config")
CAPTURE_SIZES = {
    "cudagraph_capture_sizes",
    "max_cudagraph_capture_size",
    "max_prefill_cudagraph_capture_tokens",
    "prefill_cudagraph_capture_token_sizes",
}


def prepare_environment(entry: Entry, backend: BackendSettings) -> None:
    # A forked core would inherit the listening socket.
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_LOGGING_LEVEL": "ERROR",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    }
    if "RAY_ADDRESS" not in os.environ:
        defaults |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    if hardware.vllm_device() == "cpu":
        defaults |= {"TORCHDYNAMO_DISABLE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    else:
        # vLLM uses these two libraries only beside nvcc or ready-built kernels, which its image has
        # and pip's packages lack. Without them, every install computes an answer the same way.
        defaults |= {"VLLM_USE_FLASHINFER_SAMPLER": "0", "VLLM_USE_DEEP_GEMM": "0"}
        if not _names_flashinfer(entry.engine_args | backend.engine_args):
            defaults["VLLM_ALLREDUCE_USE_FLASHINFER"] = "0"
            child.hide_flashinfer()
        if backend.deterministic:
            defaults["VLLM_BATCH_INVARIANT"] = "1"
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def engine_arguments(checkpoint: Checkpoint, entry: Entry, settings: Settings) -> dict[str, Any]:
    """Our defaults, overridden by the catalog entry's `engine_args`, then by the settings'."""
    backend = settings.backend
    given = entry.engine_args | backend.engine_args
    ours: dict[str, Any] = {
        "model": str(checkpoint.folder),
        "served_model_name": entry.name,
        "max_model_len": checkpoint.context_tokens + 1,
        "enable_prefix_caching": True,
        "scheduling_policy": "priority",
        "generation_config": "vllm",
    }
    text = checkpoint.config.get_text_config()
    if getattr(text, "sliding_window", None):
        # By default, sliding-window layers cache only a prompt's last window, not its prefix's.
        ours["prefix_cache_retention_interval"] = None
    if checkpoint.processor is not None:
        images = limits_for(entry.limits, settings).images if checkpoint.sees_images else 0
        ours |= {
            "limit_mm_per_prompt": {"image": images, "video": 0, "audio": 0},
            "mm_processor_kwargs": entry.image_options,
            # With this cache, an image that is processed and never sent fails its next use.
            "mm_processor_cache_gb": 0,
        }
    elif hasattr(checkpoint.config, "vision_config"):
        ours["language_model_only"] = True  # it has no processor to load
    if hardware.vllm_device() == "cpu":
        ours |= _for_cpu(backend, text)
    else:
        placement = place(entry, settings, size_in(checkpoint.folder))
        ours |= _gpu_limits(placement) | _gpu_kernels(placement, checkpoint)
    arguments = ours | given
    for name in MERGED_ARGUMENTS:
        if name in ours and isinstance(given.get(name), dict):
            arguments[name] = ours[name] | given[name]
    if backend.dtype != "auto":
        arguments["dtype"] = backend.dtype
    return with_float32_head(arguments, checkpoint)


def _gpu_limits(placement: Placement) -> dict[str, Any]:
    limits = memory.batch_limits(placement)
    arguments: dict[str, Any] = {
        "max_num_seqs": limits.sequences,
        "max_num_batched_tokens": limits.tokens,
    }
    if placement.share:
        arguments["gpu_memory_utilization"] = placement.share
    if not CAPTURE_SIZES & _mapping(placement.arguments, "compilation_config").keys():
        graphs = {"max_prefill_cudagraph_capture_tokens": limits.graph_tokens}
        arguments["compilation_config"] = graphs
    return arguments


def _gpu_kernels(placement: Placement, checkpoint: Checkpoint) -> dict[str, Any]:
    given, deterministic = placement.arguments, placement.settings.backend.deterministic
    arguments: dict[str, Any] = {}
    if not _names_flashinfer(given):
        # For hybrid models, vLLM picks FlashInfer without checking that it can be imported.
        arguments["additional_config"] = {"gdn_prefill_backend": "triton"}
    if deterministic:
        arguments["hf_overrides"] = {"head_dtype": "float32"}
        arguments["worker_extension_cls"] = f"{child.__name__}.{child.InvariantHead.__name__}"
    # vLLM would use FlashAttention 2 on these cards. It has no machine code for them, and drivers
    # before CUDA 13.2 reject its PTX.
    if placement.has_capability((10, 0) if deterministic else (11, 0)):
        has_latent_attention = hasattr(checkpoint.config.get_text_config(), "kv_lora_rank")
        if not (has_latent_attention or "backend" in _mapping(given, "attention_config")):
            arguments["attention_backend"] = "TRITON_ATTN"
        if checkpoint.processor is not None:
            arguments["mm_encoder_attn_backend"] = "TRITON_ATTN"
    return arguments


def _for_cpu(backend: BackendSettings, text_config: Any) -> dict[str, Any]:
    is_gated_delta_net = hasattr(text_config, "linear_key_head_dim")
    arguments: dict[str, Any] = {
        # The CPU build has only a bfloat16 kernel for those layers.
        "dtype": "bfloat16" if is_gated_delta_net else "float32",
        "enforce_eager": True,
        "block_size": 32,
        "kv_cache_memory_bytes": 1024 * MIB,
        "gpu_memory_utilization": 0.1,
    }
    if backend.deterministic:
        # The CPU build has no batch-invariant kernels, so each prompt is computed alone and whole.
        arguments |= {"max_num_seqs": 1, "enable_prefix_caching": False}
    return arguments


def _names_flashinfer(arguments: dict[str, Any]) -> bool:
    """As the value of a `*backend` argument, or of such a key in a `*_config`."""
    return any(
        _names_flashinfer(value)
        if isinstance(value, dict)
        else str(name).endswith("backend") and "flashinfer" in str(value).lower()
        for name, value in arguments.items()
    )


def _mapping(arguments: dict[str, Any], name: str) -> dict[str, Any]:
    return value if isinstance(value := arguments.get(name), dict) else {}
