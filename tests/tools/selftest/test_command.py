import json

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.cli.selftest import SHAPES
from systemone.config.loading import load_settings
from systemone.engines.hardware import vllm_device
from systemone.tools.selftest import run


def selftest(*flags):
    return CliRunner().invoke(main, ["selftest", *map(str, flags)], catch_exceptions=False)


@pytest.mark.real
@pytest.mark.skipif(not vllm_device(), reason="needs vLLM")
def test_it_passes_on_vllm_with_a_hybrid_model(tmp_path):
    flags = ("--dummy-weights", "--shape", "small-hybrid", "--engine", "vllm")
    result = selftest(*flags, "--out", tmp_path / "report.json")
    assert result.exit_code == 0, result.output
    report = json.loads((tmp_path / "report.json").read_text())
    names = ["text", "many options", "images", "concurrent requests", "long states"]
    names += ["prefix sharing", "extraction", "recovery", "drift", "latency"]
    statuses = {name: check["status"] for name, check in report["checks"].items()}
    assert statuses == dict.fromkeys(names, "passed"), result.output
    for counts in report["checks"]["prefix sharing"]["measured"].values():
        assert 1 <= counts["computed_tokens"] / counts["distinct_tokens"] <= 1.2


def test_a_server_that_cannot_start_fails_the_run_with_its_cause(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text("{}")
    (python := tmp_path / "python").write_text("#!/bin/sh\necho no memory; exit 3\n")
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))
    result = selftest("--model", tmp_path, "--out", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (result.exit_code, report["passed"]) == (1, False)
    assert "no memory" in report["checks"]["server"]["summary"]


def test_an_nli_model_is_checked_and_then_its_delegate(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "locate", lambda _: tmp_path)
    monkeypatch.setattr(run, "is_encoder", lambda entry: entry.encoder)
    subjects = run.real_model(load_settings(None, {"model": ["deberta-zeroshot"]}))
    assert subjects.principal.model == ["DeBERTa-v3-base-zeroshot"]
    assert subjects.checked.model == subjects.reference.model == ["SmolVLM-500M-Instruct"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shape", SHAPES[0]], "need --dummy-weights"),
        (["--dummy-weights", "--model", "a/b"], "give --shape instead"),
        (["--model", "minilm"], "is an encoder"),
        (["--out", f"{__file__}/report.json"], "Cannot write"),
    ],
)
def test_a_mistake_shows_before_anything_starts(flags, message):
    result = selftest(*flags)
    assert result.exit_code
    assert message in result.output
