"""The two servers' command lines, from one set of engine arguments."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml
from bench_processes import Launch, free_port

OURS, PEER = "systemone", "vllm"
HOST = "127.0.0.1"
# The peer queues and waits without limit, so ours must not refuse or give up either.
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
    port = free_port(HOST)
    command = [sys.executable, "-m", "systemone", "serve", "--engine", "vllm"]
    command += as_flags({"model": model, "dtype": dtype, "host": HOST, "port": port})
    # A folder of its own keeps the user's keys and ledger out of the run.
    command += as_flags({"config": config, "data_dir": scratch / "data"})
    return Launch(OURS, command, f"http://{HOST}:{port}", "/readyz")


def peer(model: Path, dtype: str, engine_args: dict[str, Any], device: str) -> Launch:
    if device == "gpu":
        entry = ["vllm.entrypoints.cli.main", "serve", str(model)]
    else:
        entry = ["vllm.entrypoints.openai.api_server", "--model", str(model)]
    port = free_port(HOST)
    flags = as_flags({"host": HOST, "port": port, "dtype": dtype} | engine_args)
    return Launch(PEER, [sys.executable, "-m", *entry, *flags], f"http://{HOST}:{port}", "/health")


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
