import json
import os

import pytest

from systemone.tools.doctor import fit
from systemone.tools.doctor.shape import Shape
from tests.tools.doctor.conftest import CONFIG, card


def test_the_arithmetic_is_shown(doctor):
    assert doctor(card(24)) == ""
    assert doctor.findings[-1]["fact"] == (
        "four fits in bfloat16: 7.5 GiB of weights and 4.5 GiB for 32,768 tokens "
        "need about 14.6 GiB on the GPU, and it has 24.0 GiB"
    )


def test_the_default_model_fits_a_card_of_16_gb_that_has_14_and_a_half_gib_free(doctor):
    assert doctor(card(15, free=14.5, capability=(7, 5))) == ""


def test_a_card_in_use_is_no_problem_while_enough_is_free(doctor):
    assert doctor(card(80, free=30)) == ""
    assert "stop what else uses the GPU" in doctor(card(80, free=5))


@pytest.mark.parametrize("engine_args", [{}, {"max_model_len": -1}])
def test_a_smaller_card_gets_a_shorter_context(doctor, engine_args):
    found = doctor(card(12), **engine_args)
    assert found.startswith("warning: four fits only with prompts of up to about 15,360 tokens")


@pytest.mark.parametrize(
    ("gpus", "given", "remedy", "change"),
    [
        ([card(12)], {"max_model_len": 32_768}, "leave `max_model_len`", {"max_model_len": 4096}),
        ([card(9)], {"kv_cache_dtype": "fp8"}, "use FP8", {"quantization": "fp8_per_channel"}),
        ([card(9)] * 2, {}, "tensor_parallel_size", {"tensor_parallel_size": 2}),
        (
            [card(80, free=30)],
            {"kv_cache_memory_bytes": 5 << 30},
            "gpu_memory_utilization",
            {"gpu_memory_utilization": 0.3},
        ),
    ],
)
def test_the_remedy_for_a_model_that_does_not_fit_works(doctor, gpus, given, remedy, change):
    found = doctor(*gpus, **given)
    assert found.startswith("problem")
    assert remedy in found
    assert doctor(*gpus, **given | change) == ""


def test_fp8_is_neither_recommended_nor_allowed_on_a_card_without_it(doctor):
    assert "FP8" not in doctor(card(9, capability=(8, 6)))
    assert "needs a GPU of compute capability 8.9" in doctor(
        card(24, capability=(8, 6)), quantization="fp8_per_channel"
    )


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
    assert "warning: four fits only with prompts of up to" in doctor(has_card=False, memory=20)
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
        (lambda weights: os.truncate(weights, 1000), "it is truncated"),
        (lambda weights: weights.write_text("version 1\noid sha256:0\n"), "Git LFS"),
        (lambda weights: weights.unlink(), "has no .safetensors weights"),
        (lambda weights: weights.with_name("config.json").write_text(json.dumps([1])), "config"),
    ],
)
def test_a_damaged_model_is_named(doctor, model, harm, message):
    harm(model / "model.safetensors")
    assert message in doctor(card(80))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("modules.json", [{"path": "1_Pooling", "type": "models.Pooling"}]),
        ("config.json", {"architectures": ["BertForSequenceClassification"], "id2label": {0: ""}}),
    ],
)
def test_an_encoder_is_checked_against_host_memory_even_beside_a_gpu(doctor, model, file, content):
    (model / file).write_text(json.dumps(content))
    assert doctor(card(2), vllm=None) == ""
    assert doctor.findings[-2]["fact"] == "onnxruntime, on the CPU"
    assert "four does not fit on the CPU" in doctor(card(80), memory=8)


def test_a_checkpoint_that_would_be_refused_is_a_problem(doctor, model, monkeypatch):
    (model / "head.pt").touch()
    assert "problem: four would answer wrongly: it answers through a read-out" in doctor(card(24))
    monkeypatch.setenv("SYSTEMONE_BACKEND_ALLOW_UNSUPPORTED_CHECKPOINT", "true")
    assert doctor(card(24)) == ""
