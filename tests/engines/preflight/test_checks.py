"""What a start does on each machine, before it downloads anything."""

import asyncio
from types import SimpleNamespace

import pytest

from systemone import Noul, SystemOne
from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines import checkpoint, loading
from systemone.engines.hardware import Driver
from systemone.engines.preflight import checks, size
from systemone.engines.preflight.placement import choose_engine
from systemone.engines.preflight.size import ModelSize
from systemone.protocol.errors import SetupError
from tests.machines import CONFIG, NUMBERS, card, describe

CATALOG = load_catalog()
T4 = card(15, capability=(7, 5))
RAY = {"distributed_executor_backend": "ray", "tensor_parallel_size": 2}
check_host = checks._check_host


@pytest.fixture
def start(monkeypatch):
    """Gives "downloads" for a start that gets as far as that, or else its error."""

    def snapshot(source, patterns, *, local_files_only=False):
        raise FileNotFoundError if local_files_only else OSError("downloads")

    def run(*gpus, settings=None, model_type="qwen3", is_encoder=False, **machine):
        describe(monkeypatch, *gpus, **machine)
        at_hub = ModelSize(
            False, CONFIG | {"model_type": model_type}, {"BF16": NUMBERS}, is_encoder
        )
        monkeypatch.setattr(size, "_at_hub", lambda *_: at_hub)
        with pytest.raises(SetupError) as stopped:
            asyncio.run(
                loading.load_engine(CATALOG.find("qwen3-4b"), load_settings(None, settings))
            )
        return "downloads" if str(stopped.value).endswith("downloads") else str(stopped.value)

    monkeypatch.setattr(checkpoint, "snapshot", snapshot)
    return run


@pytest.mark.parametrize(
    ("gpus", "more", "message"),
    [
        ([], {"driver": Driver((12, 2), 0, [card(80)])}, "a driver for CUDA 13 (580 or later)"),
        ([card(32, capability=(7, 0))], {}, "use a card of 7.5 or later"),
        ([card(8)], {}, "does not fit in bfloat16"),
        ([card(80, free=5)], {}, "stop what else uses the GPU"),
        ([T4], {"model_type": "gemma4"}, "overflow; give --dtype float32"),
        ([T4], {"model_type": "gemma3"}, "does not fit in float32"),
        ([], {"settings": {"backend.engine_args": RAY}}, "one of the nodes with a GPU"),
    ],
)
def test_a_start_that_cannot_work_ends_with_two_lines(start, gpus, more, message):
    cause, on_the_cpu = start(*gpus, **more).splitlines()
    assert message in cause
    assert on_the_cpu.endswith("CUDA_VISIBLE_DEVICES= systemone serve")


@pytest.mark.parametrize(
    ("gpus", "more", "warning"),
    [
        ([card(24), card(32, capability=(7, 0))], {}, ""),
        ([card(8, capability=(7, 0))], {"is_encoder": True}, ""),
        ([card(80, free=40)], {"settings": {"model": ["a/b", "qwen3-4b"]}}, ""),
        ([card(24)], {"settings": {"backend.engine_args": RAY}}, ""),
        ([T4], {}, "runs in float16"),
        ([card(8)], {"settings": {"backend.engine_args": {"cpu_offload_gb": 4}}}, "does not fit"),
        ([], {"memory": 8}, "does not fit"),
        ([card(24)], {"vllm": "cpu"}, "scripts/install"),
        ([], {"driver": Driver((12, 2), 0, [card(80)]), "vllm": None}, "580 or later"),
    ],
)
def test_a_start_that_may_work_goes_on(start, caplog, gpus, more, warning):
    assert start(*gpus, **more) == "downloads"
    assert warning in caplog.text
    assert bool(warning) == bool(caplog.text)


def test_the_python_api_makes_the_checks_too(start, monkeypatch):
    start(card(32, capability=(7, 0)))
    with pytest.raises(SetupError, match=r"use a card of 7\.5 or later"), SystemOne() as one:
        one.decide("A state.", {"urgent": Noul()})


def test_vllm_needs_a_compiler_and_pythons_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    remedies = [finding.remedy for finding in check_host(SimpleNamespace(devices=1))]
    assert remedies[:2] == ["install gcc", "install Python's headers (python3-dev)"]


@pytest.mark.parametrize(
    ("gpus", "larger"),
    [([], False), ([card(8)], False), ([card(12)], True), ([card(80, free=1)], True)],
)
def test_the_default_model_fits_the_whole_card(monkeypatch, caplog, gpus, larger):
    describe(monkeypatch, *gpus)
    assert checks.default_model(CATALOG, load_settings(None)) == CATALOG.default(gpu=larger)
    assert ("is the default here" in caplog.text) == bool(gpus and not larger)


@pytest.mark.parametrize(
    ("gpus", "vllm", "engine", "refusal"),
    [
        ([T4], "cuda", "vllm", None),
        ([T4], None, "transformers", "scripts/install"),
        ([T4], "cpu", "transformers", None),
        ([], "cuda", "transformers", "--engine transformers"),
    ],
)
def test_auto_is_vllm_where_there_is_a_gpu_for_it(monkeypatch, gpus, vllm, engine, refusal):
    describe(monkeypatch, *gpus, vllm=vllm)
    assert choose_engine(load_settings(None)) == (engine, gpus)
    if refusal:
        with pytest.raises(SetupError, match=refusal):
            choose_engine(load_settings(None, {"backend.engine": "vllm"}))


def test_only_layers_that_attend_have_a_cache_and_only_within_their_window():
    layers = ["full_attention", "sliding_attention", "mamba"]
    config = {"text_config": {**CONFIG, "layer_types": layers, "sliding_window": 100}}
    assert ModelSize(True, config, {}).cache_bytes(1000, 2) == 2 * 8 * 128 * 2 * (1000 + 100)
