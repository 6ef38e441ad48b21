"""Readies a Ray cluster for vLLM, whose workers each open the model by the server's path."""

import os
from pathlib import Path

from systemone.config.catalog import Source
from systemone.config.extras import require
from systemone.engines.checkpoint import Checkpoint, digest_of, locate
from systemone.engines.preflight.placement import Placement
from systemone.protocol.errors import SetupError


def prepare_nodes(placement: Placement, checkpoint: Checkpoint) -> None:
    """Each node with a GPU downloads the model if it must, and then has to have the same files."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = require("ray", "ray")
    if "RAY_ADDRESS" not in os.environ:
        raise SetupError("RAY_ADDRESS: is not set; give it the address that `ray start` printed")
    is_connected = ray.is_initialized()  # by the program that uses us
    try:
        ray.init(logging_level="ERROR", log_to_driver=False, ignore_reinit_error=True)
        nodes = [it for it in ray.nodes() if it["Alive"] and it["Resources"].get("GPU")]
        # vLLM would wait for half an hour.
        if (gpus := sum(it["Resources"]["GPU"] for it in nodes)) < placement.devices:
            raise SetupError(
                f"{placement.entry.name} is set to use {placement.devices} GPUs, and the Ray "
                f"cluster has {gpus:g}; start its other nodes"
            )
        on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        tasks = [
            ray.remote(num_cpus=0, scheduling_strategy=on_node(it["NodeID"], soft=False))(
                _difference
            ).remote(placement.entry.source, checkpoint.folder, checkpoint.digest)
            for it in nodes
        ]
        for node, problem in zip(nodes, ray.get(tasks), strict=True):
            if problem:
                raise SetupError(f"Ray's node {node['NodeManagerAddress']}: {problem}")
    finally:
        if not is_connected:
            ray.shutdown()


def _difference(source: Source, folder: Path, digest: str) -> str | None:
    """Runs on a node."""
    try:
        if source.hub and not folder.is_dir():
            locate(source)
    except SetupError as error:
        return str(error)
    if not folder.is_dir():
        remedy = "give it the server's HF_HOME" if source.hub else "copy or mount the model there"
        return f"has no {folder}; {remedy}"
    if digest_of(folder) != digest:
        return f"has other files in {folder} than the server; copy them again"
    return None
