"""The environment and the arguments that vLLM starts with."""

import os
from typing import Any

from systemone.config.catalog import Entry
from systemone.config.limits import limits_for
from systemone.config.settings import MIB, BackendSettings, Settings
from systemone.engines.checkpoint import Checkpoint
from systemone.engines.hardware import vllm_device
from systemone.engines.identity import with_float32_head

# Holds the server's process id, and so tells the core that it is one.
SERVER_PID_VARIABLE = "_SYSTEMONE_OWNER"
# Names the file in which the core says why it could not start.
CAUSE_VARIABLE = "_SYSTEMONE_CAUSE"


def prepare_environment(backend: BackendSettings) -> None:
    os.environ[SERVER_PID_VARIABLE] = str(os.getpid())
    # A forked core would inherit the listening socket.
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_LOGGING_LEVEL": "ERROR",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    }
    if "RAY_ADDRESS" not in os.environ:
        defaults |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    if vllm_device() == "cpu":
        defaults |= {"TORCHDYNAMO_DISABLE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    elif backend.deterministic:
        defaults["VLLM_BATCH_INVARIANT"] = "1"
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def engine_arguments(checkpoint: Checkpoint, entry: Entry, settings: Settings) -> dict[str, Any]:
    """Our defaults, overridden by the catalog entry's `engine_args`, then by the settings'."""
    backend = settings.backend
    ours: dict[str, Any] = {
        "model": str(checkpoint.folder),
        "served_model_name": entry.name,
        "max_model_len": checkpoint.context_tokens + 1,
        "enable_prefix_caching": True,
        "scheduling_policy": "priority",
        "generation_config": "vllm",
    }
    if checkpoint.processor is not None:
        images = limits_for(entry.limits, settings).images if checkpoint.sees_images else 0
        ours |= {
            "limit_mm_per_prompt": {"image": images, "video": 0, "audio": 0},
            "mm_processor_kwargs": entry.image_options,
            # With this cache, an image that is processed and never sent fails its next use.
            "mm_processor_cache_gb": 0,
        }
    if vllm_device() == "cpu":
        ours |= _for_cpu(backend)
    else:
        ours |= _for_gpu(backend, sharing=len(settings.model))
    arguments = ours | entry.engine_args | backend.engine_args
    if backend.dtype != "auto":
        arguments["dtype"] = backend.dtype
    return with_float32_head(arguments, checkpoint, backend)


def _for_gpu(backend: BackendSettings, sharing: int) -> dict[str, Any]:
    arguments: dict[str, Any] = {"max_num_seqs": 256, "max_num_batched_tokens": 16_384}
    if sharing > 1:
        arguments["gpu_memory_utilization"] = 0.9 / sharing
    if backend.deterministic:
        arguments["hf_overrides"] = {"head_dtype": "float32"}
    return arguments


def _for_cpu(backend: BackendSettings) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "dtype": "float32",
        "enforce_eager": True,
        "block_size": 32,
        "kv_cache_memory_bytes": 1024 * MIB,
        "gpu_memory_utilization": 0.1,
    }
    if backend.deterministic:
        # The CPU build has no batch-invariant kernels, so each prompt is computed alone and whole.
        arguments |= {"max_num_seqs": 1, "enable_prefix_caching": False}
    return arguments
