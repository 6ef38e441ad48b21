"""The servers' command lines, from one set of engine arguments."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import yaml

from systemone.tools.bench.processes import HOST, Launch, free_port

OURS, VLLM, FLIDE = "systemone", "vllm", "flide"
VLLM_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": HOST, "GLOO_SOCKET_IFNAME": "lo"}
CPU_ENVIRONMENT = {"TORCHDYNAMO_DISABLE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
# The peers queue and wait without limit, so ours must not refuse or give up either.
PATIENCE: dict[str, dict[str, Any]] = {
    "request": {"total_timeout_seconds": 3_600},
    "backend": {"max_queued_tokens": 100_000_000, "timeout_seconds": 3_600},
}


def ours(
    model: Path, dtype: str, engine_args: dict[str, Any], settings: dict[str, Any], scratch: Path
) -> Launch:
    tree = settings | {name: usual | settings.get(name, {}) for name, usual in PATIENCE.items()}
    tree["backend"]["engine_args"] = engine_args | tree["backend"].get("engine_args", {})
    config = scratch / "systemone.yaml"
    config.write_text(yaml.safe_dump(tree))
    port = free_port()
    command = [sys.executable, "-m", "systemone", "serve", "--engine", "vllm"]
    command += as_flags({"model": model, "dtype": dtype, "host": HOST, "port": port})
    # A folder of its own keeps the user's keys and ledger out of the run.
    command += as_flags({"config": config, "data_dir": scratch / "data"})
    return Launch(OURS, command, _environment(OURS, {}), f"http://{HOST}:{port}", "/readyz")


def vllm(model: Path, dtype: str, engine_args: dict[str, Any], device: str) -> Launch:
    if device == "gpu":
        entry = ["vllm.entrypoints.cli.main", "serve", str(model)]
    else:
        entry = ["vllm.entrypoints.openai.api_server", "--model", str(model)]
    port = free_port()
    flags = as_flags({"host": HOST, "port": port, "dtype": dtype} | engine_args)
    environment = _environment(
        VLLM, VLLM_ENVIRONMENT | (CPU_ENVIRONMENT if device == "cpu" else {})
    )
    command = [sys.executable, "-m", *entry, *flags]
    return Launch(VLLM, command, environment, f"http://{HOST}:{port}", "/health")


def flide(model: Path, dtype: str, context: int, device: str, python: str) -> Launch:
    port = free_port()
    arguments = {"model": model, "dtype": dtype, "host": HOST, "port": port}
    arguments |= {"device": "cuda:0" if device == "gpu" else "cpu", "max_branch_tokens": context}
    command = [python, "-m", "flide.cli", "serve", *as_flags(arguments)]
    return Launch(FLIDE, command, _environment(FLIDE, {}), f"http://{HOST}:{port}", "/health")


def _environment(name: str, defaults: dict[str, str]) -> dict[str, str]:
    """Servers that compile at the same time must not write to the same cache."""
    cache = Path(os.environ.get("VLLM_CACHE_ROOT", "~/.cache/vllm")).expanduser() / name
    return {**defaults, **os.environ, "VLLM_CACHE_ROOT": str(cache)}


def as_flags(arguments: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in arguments.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, list):
            flags += [f"--{flag}", *map(str, value)]
        else:
            flags += [f"--{flag}", json.dumps(value) if isinstance(value, dict) else str(value)]
    return flags
