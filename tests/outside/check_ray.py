"""`BatchPredictor` and vLLM on a local Ray cluster."""

import asyncio
import csv
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import ray

import systemone
from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines import loading
from systemone.engines.base import Prefix, ScoreRequest
from systemone.engines.checkpoint import digest_of, locate
from systemone.engines.preflight.placement import Placement
from systemone.engines.vllm.cluster import prepare_nodes
from systemone.protocol.context import RequestContext
from tests.servers import ROOT

TICKETS = ROOT / "examples/tickets"
ROWS = 2_000
ENTRY = load_catalog().find("smollm2-135m")
# vLLM's CPU build refuses Ray, so a plugin has it ask for the cluster's one pretended GPU.
PLUGIN = {
    "on_ray.py": "def name(): return 'on_ray_platform.Platform'",
    "on_ray_platform.py": "from vllm.platforms.cpu import CpuPlatform\n"
    "class Platform(CpuPlatform): ray_device_key = 'GPU'",
    "on_ray-1.dist-info/METADATA": "Name: on_ray\nVersion: 1",
    "on_ray-1.dist-info/entry_points.txt": "[vllm.platform_plugins]\non_ray = on_ray:name",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    tmp_path, monkeypatch = tmp_path_factory.mktemp("home"), pytest.MonkeyPatch()
    # Without the last file in HOME, Ray asks the clouds' metadata addresses where it runs.
    for name, text in (PLUGIN | {"ray_bootstrap_config.yaml": "max_workers: 0"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", f"{Path.home()}/.cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.1")
    resources = {"num_cpus": 3, "num_gpus": 1, "object_store_memory": 200 << 20}
    with ray.init("local", include_dashboard=False, **resources) as context:
        monkeypatch.setenv("RAY_ADDRESS", context.address_info["gcs_address"])
        yield
    monkeypatch.undo()


def test_vllm_answers_from_a_ray_worker_as_transformers_does(cluster):
    on_ray = load_settings(None, {"backend.engine_args": {"distributed_executor_backend": "ray"}})
    questions = [ScoreRequest([n, n + 1], [330, 389]) for n in range(500, 503)]

    async def score(backend, settings):
        engine = await loading.LOADERS[backend](ENTRY, settings)
        try:
            results = await engine.score(Prefix([*range(100, 200)]), questions, RequestContext())
            actors = [it["ActorClassName"] for it in ray._private.state.actors().values()]
        finally:
            await engine.close()
        return [value for it in results for value in it.logprobs], results[-1].cached_tokens, actors

    given, cached, actors = asyncio.run(score("vllm", on_ray))
    assert (actors, cached) == (["RayWorkerProc"], 96)
    assert given == pytest.approx(asyncio.run(score("transformers", load_settings()))[0], abs=1e-3)


def test_a_cluster_that_cannot_run_the_model_is_refused(cluster, tmp_path):
    def prepare(folder, digest, replicas=1):
        flags = {"backend.engine_args": {"data_parallel_size": replicas}}
        placement = Placement(ENTRY, load_settings(None, flags), None, "vllm", [], 1)
        files = SimpleNamespace(folder=folder, digest=digest)
        return unconnected.submit(prepare_nodes, placement, files).exception()

    digest = digest_of(folder := locate(ENTRY.source))
    with ProcessPoolExecutor(1, get_context("spawn")) as unconnected:
        assert prepare(folder, digest) is None
        assert "node 127.0.0.1: has no" in str(prepare(tmp_path / "none", digest))
        assert "has other files" in str(prepare(folder, "0"))
        assert "2 GPUs, and the Ray cluster has 1" in str(prepare(folder, digest, 2))


def test_the_rows_are_those_of_batch_although_a_worker_is_killed(cluster, tmp_path):
    questions = json.loads((TICKETS / "questions.json").read_text())
    with (TICKETS / "fit.csv").open() as file:
        rows = [{"state": row.pop("text"), **row} for row in csv.DictReader(file)]
    triage = str(
        systemone.train(rows, questions, tmp_path / "triage", max_error=0.1, encoder="minilm").path
    )
    texts = [f"{rows[n % len(rows)]['state']} Order {n}." if n % 500 else "" for n in range(ROWS)]
    pd.DataFrame({"id": range(ROWS), "text": texts}).to_parquet(table := tmp_path / "in.parquet")
    command = [sys.executable, "-m", "systemone", "batch", table, "--state", "text"]
    command += ["--questions", TICKETS / "questions.json", "--classifier", triage]
    started = time.perf_counter()
    assert subprocess.run([*command, "--out", tmp_path / "batch.parquet"]).returncode == 3
    print(f"batch: {time.perf_counter() - started:.1f} s")

    class Mortal(systemone.BatchPredictor):
        """The first to meet row 1,000 dies with its batch answered and not yet returned."""

        def __call__(self, batch):
            answered = super().__call__(batch)
            if 1_000 in answered["id"].to_pylist() and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return answered

    started = time.perf_counter()
    ray.data.read_parquet(table, override_num_blocks=4).map_batches(
        Mortal,
        fn_constructor_args=["text", questions],
        fn_constructor_kwargs={"classifier": [triage]},
        batch_format="pyarrow",
        batch_size=500,
        compute=ray.data.ActorPoolStrategy(size=2),
    ).write_parquet(tmp_path / "ray")
    print(f"Ray Data, with the kill: {time.perf_counter() - started:.1f} s")

    assert (tmp_path / "killed").exists()
    wanted = pd.read_parquet(tmp_path / "batch.parquet", dtype_backend="numpy_nullable")
    given = pd.read_parquet(tmp_path / "ray", dtype_backend="numpy_nullable")
    given = given.sort_values("id", ignore_index=True)
    for frame in (wanted, given):
        frame["error"] = frame["error"].notna()  # `batch` names the column
    assert (given["error"].sum(), given["team.accept"].any()) == (ROWS // 500, True)
    pd.testing.assert_frame_equal(given, wanted, check_dtype=False, check_like=True, atol=1e-4)
