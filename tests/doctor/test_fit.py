import json
import os

import pytest

from systemone.doctor import fit
from systemone.doctor.shape import Shape
from tests.doctor.conftest import CONFIG, card


def test_the_arithmetic_is_shown(doctor):
    assert doctor(card(24)) == ""
    assert doctor.findings[-1]["fact"] == (
        "four fits in bfloat16: 7.5 GiB of weights and 4.5 GiB for 32,768 tokens "
        "need about 14.0 GiB on the GPU, and it has 21.6 GiB"
    )


@pytest.mark.parametrize(
    ("gpus", "remedy", "cure"),
    [
        ([card(12)], "max_model_len", {"max_model_len": 4096}),
        ([card(10)], "a smaller model", {"quantization": "fp8", "kv_cache_dtype": "fp8"}),
        ([card(10)] * 2, "tensor_parallel_size", {"tensor_parallel_size": 2}),
        ([card(80, free=30)], "gpu_memory_utilization", {"gpu_memory_utilization": 0.3}),
    ],
)
def test_a_misfit_has_a_remedy_and_can_be_cured(doctor, gpus, remedy, cure):
    assert remedy in doctor(*gpus)
    assert doctor(*gpus, **cure) == ""


def test_too_few_gpus(doctor):
    found = doctor(card(80), tensor_parallel_size=2, data_parallel_size=2)
    assert "set to use 4 GPUs, and there are 1" in found


def test_a_size_that_is_no_number_is_a_finding(doctor):
    assert "tensor_parallel_size" in doctor(card(80), tensor_parallel_size="two")


def test_an_older_gpu_runs_float16_and_refuses_bfloat16(doctor):
    older = card(24, capability=(7, 5))
    assert doctor(older) == ""
    assert "in float16" in doctor.findings[-1]["fact"]
    assert "give --dtype float16" in doctor(older, flags=["--dtype", "bfloat16"])


def test_a_cpu_needs_room_for_float32(doctor):
    assert doctor(has_card=False) == ""
    assert "warning: four fits only with short prompts" in doctor(has_card=False, memory=20)
    assert "give --dtype bfloat16" in doctor(has_card=False, memory=16)
    assert doctor(has_card=False, memory=16, flags=["--dtype", "bfloat16"]) == ""


def test_a_containers_limit_bounds_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "MEMORY_LIMITS", [tmp_path / "none", limit := tmp_path / "memory.max"])
    limit.write_text("4096\n")
    assert fit.free_memory() == 4096
    limit.write_text("max\n")
    assert fit.free_memory() > 4096


def test_only_layers_that_attend_count_and_only_within_their_window():
    layers = ["full_attention", "sliding_attention", "mamba"]
    config = {"text_config": {**CONFIG, "layer_types": layers, "sliding_window": 100}}
    assert Shape(True, config, {}).cache_bytes(1000, 2) == 2 * 8 * 128 * 2 * (1000 + 100)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda weights: os.truncate(weights, 1000), "it is cut short"),
        (lambda weights: weights.write_text("version 1\noid sha256:0\n"), "Git LFS"),
        (lambda weights: weights.unlink(), "has no .safetensors weights"),
        (lambda weights: weights.with_name("config.json").write_text(json.dumps([1])), "config"),
    ],
)
def test_a_damaged_model_is_named(doctor, model, harm, message):
    harm(model / "model.safetensors")
    assert message in doctor(card(80))
