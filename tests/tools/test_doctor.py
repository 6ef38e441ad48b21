import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.config.loading import load_settings
from systemone.engines import checkpoint
from systemone.engines.hardware import Driver
from systemone.engines.preflight.size import listed_size
from systemone.tools import doctor as report
from systemone.tools.bench.models import MODEL_SHAPES
from tests import fake_gpu
from tests.machines import card, describe, save_model


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path)


@pytest.fixture
def doctor(model, monkeypatch):
    """Runs the command on a described machine, and gives what is not `ok` as lines of text."""

    def run(*gpus, flags=(), driver=None, vllm="cuda", memory=64, has_card=True, **engine_args):
        describe(monkeypatch, *gpus, driver=driver, vllm=vllm, memory=memory, has_card=has_card)
        monkeypatch.setenv("SYSTEMONE_BACKEND_ENGINE_ARGS", json.dumps(engine_args))
        arguments = ["doctor", "--json", "--model", str(model), *flags]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        run.findings = json.loads(result.stdout)
        faults = [finding for finding in run.findings if finding["status"] != "ok"]
        assert all(fault["remedy"] for fault in faults)
        assert result.exit_code == any(fault["status"] == "problem" for fault in faults)
        return "\n".join("{status}: {fact}; {remedy}".format(**fault) for fault in faults)

    return run


@pytest.fixture
def listed(monkeypatch):
    """Runs `systemone models` on a described machine, which has downloaded nothing."""

    def not_on_disk(source, patterns, *, local_files_only):
        assert local_files_only
        raise FileNotFoundError

    def run(*gpus, memory=16):
        monkeypatch.setattr(checkpoint, "snapshot", not_on_disk)
        describe(monkeypatch, *gpus, memory=memory)
        run.text = CliRunner().invoke(main, ["models"], catch_exceptions=False).stdout
        entries = json.loads(CliRunner().invoke(main, ["models", "--json"]).stdout)
        return {entry["name"]: entry["fit"]["fits"] for entry in entries}

    return run


def test_the_arithmetic_is_shown(doctor):
    assert doctor(card(24)) == ""
    assert doctor.findings[-1]["fact"] == (
        "four fits in bfloat16: 7.5 GiB of weights and 4.5 GiB for 32,768 tokens "
        "need about 14.6 GiB on the GPU, and it has 24.0 GiB"
    )


def test_the_default_model_fits_a_card_of_16_gb_that_has_14_and_a_half_gib_free(doctor):
    assert doctor(card(15, free=14.5, capability=(7, 5)), flags=["--dtype", "float16"]) == ""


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
    assert doctor(older).startswith("warning: this GPU lacks bfloat16, so four runs in float16")
    assert "in float16" in doctor.findings[-1]["fact"]
    assert "give --dtype float16" in doctor(older, flags=["--dtype", "bfloat16"])


def test_a_cpu_needs_room_for_float32(doctor):
    assert doctor(has_card=False) == ""
    assert "warning: four fits only with prompts of up to" in doctor(has_card=False, memory=20)
    assert "give --dtype bfloat16" in doctor(has_card=False, memory=16)
    assert doctor(has_card=False, memory=16, flags=["--dtype", "bfloat16"]) == ""


def test_a_hybrid_model_needs_a_block_of_states_for_each_sequence(doctor, tmp_path):
    save_model(
        tmp_path, **MODEL_SHAPES["qwen3.5-4b"]["text_config"] | {"max_position_embeddings": 8192}
    )
    assert doctor(card(12)) == ""
    found = doctor(card(12), max_num_seqs=256)
    assert "4.6 GiB for 8,192 tokens" in found
    assert "lower `engine_args.max_num_seqs`" in found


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


def test_a_small_card_gets_the_cpus_default_and_each_of_its_parts_is_checked(monkeypatch):
    describe(monkeypatch, card(8, free=1))
    monkeypatch.setattr(report, "measure", listed_size)
    findings = list(report.run_checks(lambda: load_settings(None)))
    assert "problem" not in {finding.status for finding in findings}
    text = "\n".join(f"{finding.status}: {finding.fact}" for finding in findings)
    assert "warning: the GPU is too small for Qwen3-4B-Instruct" in text
    assert "ok: DeBERTa-v3-base-zeroshot fits on the CPU" in text
    assert "ok: all-MiniLM-L6-v2 fits on the CPU" in text
    assert "warning: SmolVLM-500M-Instruct does not fit" in text


def test_a_checkpoint_that_would_be_refused_is_a_problem(doctor, model, monkeypatch):
    (model / "head.pt").touch()
    assert "problem: four would answer wrongly: it answers through a read-out" in doctor(card(24))
    monkeypatch.setenv("SYSTEMONE_BACKEND_ALLOW_UNSUPPORTED_CHECKPOINT", "true")
    assert doctor(card(24)) == ""


@pytest.mark.parametrize(
    ("described", "message"),
    [
        ({}, "problem: there is an NVIDIA card, but no driver"),
        ({"driver": Driver((13, 0), 803, [])}, "does not match its kernel module"),
        ({"driver": Driver((13, 0), 999, [])}, "fails with CUDA error 999"),
        ({"driver": Driver((12, 8), 0, [card(80)])}, "upgrade to a driver for CUDA 13 (580"),
        (
            {"driver": Driver((13, 0), 0, [card(32, capability=(7, 0))])},
            "use a card of 7.5 or later",
        ),
        ({"driver": Driver((13, 0), 0, [card(80)]), "vllm": None}, "a GPU but no vLLM"),
        ({"has_card": False, "flags": ["--engine", "vllm"]}, "vLLM needs a CUDA GPU"),
    ],
)
def test_a_fault_of_the_machine_is_named(doctor, described, message):
    assert message in doctor(**described)


def test_a_wrong_setting_does_not_hide_the_drivers_fault(doctor, monkeypatch):
    monkeypatch.setenv("SYSTEMONE_SERVER_PROT", "1")
    found = doctor()
    assert "no driver" in found
    assert "did you mean `SYSTEMONE_SERVER_PORT`" in found


def test_a_package_that_is_missing_or_of_another_version_is_named(doctor, monkeypatch):
    installed, changed = report._installed, {"msgspec": None, "transformers": "4.57.0"}
    monkeypatch.setattr(report, "_installed", lambda name: changed.get(name, installed(name)))
    found = doctor(card(80))
    assert "msgspec is missing" in found
    assert "transformers is 4.57.0" in found


def test_it_asks_the_drivers_library_and_imports_no_torch(model, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "systemone", "doctor", "--model", model]
    environment = os.environ | fake_gpu.install(tmp_path, "rtx3070", cuda=(12, 8))
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "runs CUDA up to 12.8" in done.stdout
    assert "RTX 3070 has compute capability 8.6 (7.4 GiB free of 7.7 GiB)" in done.stdout
    assert "GiB of weights" in done.stdout
    assert "| torch\n" not in done.stderr.replace("  ", "")


@pytest.mark.parametrize(
    ("gpus", "largest", "too_large"),
    [
        ([], "OneJev-0.8B", "Qwen3-4B-Instruct"),
        ([card(8)], "Qwen3-4B-Instruct-FP8", "OneJev-4B"),
        ([card(24)], "KnowLine-4B", "KnowLine-31B"),
        ([card(80, free=30)], "KnowLine-4B", "KnowLine-31B"),
        ([card(80, capability=(8, 0))], "KnowLine-31B", "Qwen3-4B-Instruct-FP8"),
    ],
)
def test_each_entry_is_marked_for_this_machine(listed, gpus, largest, too_large):
    fits = listed(*gpus)
    assert (fits[largest], fits[too_large]) == (True, False)
    assert None not in fits.values()


def test_the_listing_gives_licence_size_and_reason(listed):
    listed(card(24, capability=(8, 6)))
    assert "Apache-2.0; 62.5 GB to download" in listed.text
    assert "Does not fit: needs at least 60.2 GiB of GPU memory, and has 24.0 GiB" in listed.text
    assert "Does not fit: Qwen3-4B-Instruct-FP8 is set to FP8, which needs" in listed.text


def test_encoders_need_host_memory_even_beside_a_gpu(listed):
    assert listed(card(80, free=0))["all-mpnet-base-v2"]
    assert not listed(card(80), memory=1)["all-mpnet-base-v2"]


def test_a_users_entries_are_measured_on_disk_or_else_unknown(listed, model, monkeypatch):
    entries = [
        {"name": "mine", "source": {"folder": str(model)}},
        {"name": "moved", "source": {"folder": "nowhere"}},
        {"name": "remote", "source": {"hub": "some/model"}},
    ]
    (catalog := model.parent / "catalog.yaml").write_text(json.dumps({"models": entries}))
    monkeypatch.setenv("SYSTEMONE_CATALOG", str(catalog))
    assert [*listed(card(24)).values()][:3] == [True, None, None]
    assert listed(card(8))["mine"] is False
