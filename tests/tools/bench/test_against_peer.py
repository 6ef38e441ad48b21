"""The parts of scripts/bench that need no model."""

import importlib
import os
import sys
from types import SimpleNamespace

import msgspec
import psutil
import pytest
import yaml

from systemone.config.loading import load_settings
from systemone.engines import machine
from systemone.protocol.errors import SetupError
from systemone.tools.bench import models as floor
from systemone.tools.bench import processes
from systemone.tools.bench.models import MODEL_SHAPES
from tests.servers import ROOT, wait_until


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/benchmarks")
    return importlib.import_module


@pytest.mark.real
def test_the_floor_counts_the_weights_that_transformers_gives_a_hybrid():
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    text = MODEL_SHAPES["qwen3.5-4b"]["text_config"]
    with torch.device("meta"):
        layers = AutoModelForCausalLM.from_config(
            AutoConfig.for_model("qwen3_5_text", **text)
        ).model.layers
    counted = msgspec.convert(text, floor.Architecture).layer_weights
    assert counted == pytest.approx(sum(it.numel() for it in layers.parameters()), rel=0.002)


@pytest.mark.real
@pytest.mark.parametrize(("blas", "onednn"), [(2, 1), (1, 2)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_floor_rests_on_the_fastest_product_that_the_cpu_has(monkeypatch, dtype, blas, onednn):
    import torch

    clock = [0.0]

    def linear(matrix, _):
        if matrix.dtype == torch.float16:
            raise RuntimeError("fp16 path needs the cpu support avx512_fp16")
        clock[0] += onednn if matrix.is_mkldnn else blas

    def now():
        clock[0] += 1e-6
        return clock[0]

    monkeypatch.setattr(torch.nn.functional, "linear", linear)
    monkeypatch.setattr(machine, "time", SimpleNamespace(perf_counter=now))
    flops, _ = machine.measure_rates("cpu", dtype)
    assert flops == pytest.approx(2 * machine.MATRIX_SIDE["cpu"] ** 3, rel=1e-3)


def test_the_floor_of_qwen3_4b():
    model = msgspec.convert(MODEL_SHAPES["qwen3-4b"], floor.Architecture)
    rates = floor.Rates(flops=1e15, bytes_per_second=1e12)
    # 3.63 billion weights in the layers, and 4.02 billion with the embedding.
    assert model.layer_weights == pytest.approx(3.63e9, rel=0.01)
    assert model.seconds(100, [40], "bfloat16", rates) == pytest.approx(0.00804, rel=0.01)
    attention = 4 * 36 * 32 * 128 * (8_000**2 / 2 + 64 * 40 * 8_020)
    arithmetic = 7.27e9 * (8_000 + 64 * 40) + attention
    assert model.seconds(8_000, [40] * 64, "bfloat16", rates) == pytest.approx(
        arithmetic / 1e15, rel=0.01
    )


def test_both_servers_get_the_same_engine_arguments(script, tmp_path):
    launches = script("bench_launches")
    arguments = {"max_model_len": 99, "enforce_eager": False, "hf_overrides": {"a": 1}}
    launches.ours(tmp_path, "float32", arguments, {"backend": {"layout": "auto"}}, tmp_path)
    backend = load_settings(tmp_path / "systemone.yaml").backend
    assert (backend.engine_args, backend.layout) == (arguments, "auto")
    command = launches.vllm(tmp_path, "float32", arguments, "cpu").command
    assert command[-5:-1] == ["--max-model-len", "99", "--no-enforce-eager", "--hf-overrides"]
    assert yaml.safe_load(command[-1]) == {"a": 1}


def test_defaults_fill_only_what_was_left_out(script):
    complete = script("against_peer").complete_flags
    _, usual = complete([], "gpu")
    assert (len(usual["names"]), usual["concurrency"]) == (6, [1, 4, 16, 64])
    _, own = complete(["--workload", "photo", "--rate", "5"], "cpu")
    assert (own["names"], own["concurrency"]) == (["photo"], [])


def test_a_failed_start_shows_the_log_and_leaves_no_process(tmp_path):
    orphan = "import subprocess; print(subprocess.Popen(['sleep', '60']).pid); exit('no memory')"
    url = f"http://127.0.0.1:{processes.free_port()}"
    launch = processes.Launch("broken", [sys.executable, "-uc", orphan], dict(os.environ), url, "/")
    with (
        pytest.raises(SetupError, match=r"(?s)broken exited with status 1.*no memory"),
        processes.running([launch], tmp_path, timeout=60),
    ):
        pass
    pid = int((tmp_path / "broken.log").read_text().split()[0])

    def ended():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(ended, 30)
