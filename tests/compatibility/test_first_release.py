"""Files that were made on answers which are now computed differently still open and apply.

Commit bd85504 made everything in `first-release/`, on the one-layer model in its bundle, in
bfloat16 and with `backend.layout: auto`. It ignored the checkpoint's own prompt template.
"""

import json
import logging
import re
import shutil
from pathlib import Path

import pytest
from msgspec import structs

from systemone import SetupError, SystemOne
from systemone.config.catalog import load_catalog
from systemone.config.settings import Settings
from systemone.engines.checkpoint import open_checkpoint
from systemone.engines.identity import identify, with_float32_head
from systemone.tasks.scorers.language_model import LanguageModel
from tests.fakes import FakeEngine
from tests.service.bundles.conftest import run

pytestmark = pytest.mark.real

OLD = Path(__file__).parent / "first-release"
MODEL = OLD / "bundle/model"
ENGINE_ARGS = {"hf_overrides": {"rms_norm_eps": 0.001, "attention_bias": False}}
QUESTIONS = json.loads((OLD / "questions.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(OLD, tmp_path, dirs_exist_ok=True)
    shutil.copytree(MODEL, tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYSTEMONE_BACKEND_DTYPE", "bfloat16")
    monkeypatch.setenv("SYSTEMONE_BACKEND_ENGINE", "transformers")


@pytest.fixture
def _auto_layout(monkeypatch):
    monkeypatch.setenv("SYSTEMONE_BACKEND_LAYOUT", "auto")


def decide(model="tiny", questions=QUESTIONS, **options):
    with SystemOne(model, **options) as one:
        return one.decide("Parcel 0 is on time.", questions)


def edited(name, **changes):
    """The calibration with a threshold that every answer reaches."""
    file = json.loads(Path(name).read_text()) | changes
    evidence = {"max_error": 0.1, "confidence": 0.95, "rows": 40, "accepted": 40, "wrong": 0}
    file["questions"]["late"]["threshold"] = {"probability": 0.5, **evidence}
    Path("edited.json").write_text(json.dumps(file))
    return ["edited.json"]


@pytest.mark.usefixtures("_auto_layout")
@pytest.mark.parametrize("changes", [{}, {"version": 2, "compatibility_level": 1}])
def test_a_calibration_applies_accepts_nothing_and_says_how_to_renew_it(caplog, changes):
    files = edited("calibration.json", **changes)
    with caplog.at_level(logging.WARNING), SystemOne("tiny", calibration=files) as one:
        reply = one.decide("Parcel 0 is on time.", QUESTIONS)
        assert [head.guarantee for head in one.models()[0].heads] == [None]
    detail = reply.diagnostics.questions["late"]
    assert (detail.calibrated, detail.accept) == (True, False)
    assert reply.answers != decide().answers
    assert caplog.text.count("`systemone calibrate ROWS --model tiny --out edited.json`") == 1


def test_a_calibration_whose_answers_have_not_changed_still_accepts(caplog):
    files = edited("calibration.json", base_fingerprint=decide().diagnostics.base_fingerprint)
    assert decide(calibration=files).diagnostics.questions["late"].accept is True
    assert "renew" not in caplog.text


@pytest.mark.parametrize("changes", [{"model": "other"}, {"version": 2, "compatibility_level": 2}])
def test_a_calibration_for_another_set_up_is_refused(changes):
    with pytest.raises(SetupError, match=r"edited\.json: was made for"):
        decide(calibration=edited("calibration.json", **changes))


def test_a_bundle_is_served_and_verify_says_why_its_answers_moved(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # restores what `verify` sets
    result = run("bundle", "verify", "bundle", "--tolerance", "0.001")
    assert "Every file matches its checksum" in result.output
    assert "systemone 0.1.0 recorded these answers" in result.output
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    assert 0 < decide(None).answers["late"].noul < 1


@pytest.mark.usefixtures("_auto_layout")
def test_a_journal_keeps_its_answers_and_the_other_rows_are_finished():
    asked = ("rows.csv", "--questions", "questions.json", "--model", "tiny", "--diagnostics")
    before = re.search(r'"fingerprint":"(\w+)"', Path("out.csv.resume").read_text())[1]
    result = run("batch", *asked, "--out", "out.csv")
    assert result.exit_code == 0, result.output
    assert result.output.count("the rest are computed differently") == 1
    written, now = Path("out.csv").read_text(), decide().diagnostics.fingerprint
    assert (written.count(before), written.count(now)) == (3, 37)


def test_label_logits_are_computed_in_float32(monkeypatch):
    from transformers import LlamaForCausalLM

    forward, dtypes = LlamaForCausalLM.forward, set()

    def recording(model, **inputs):
        dtypes.add(str((output := forward(model, **inputs)).logits.dtype))
        return output

    monkeypatch.setattr(LlamaForCausalLM, "forward", recording)
    decide()
    assert dtypes == {"torch.float32"}


def vllm_fingerprint(arguments, dtype="float32"):
    """As the vLLM engine computes it, without the minute that vLLM takes to start."""
    checkpoint = open_checkpoint(entry := load_catalog().find("tiny"))
    ours = {"model": str(checkpoint.folder), "dtype": dtype}
    digest = identify("vllm", with_float32_head(ours | arguments, checkpoint), checkpoint, entry)
    engine = FakeEngine(checkpoint.chat)
    engine.info = structs.replace(engine.info, digest=digest, precision=dtype)
    return LanguageModel(entry, Settings(), engine, None).identity.base_fingerprint


def test_the_fingerprint_ignores_the_order_of_keys():
    reordered = {"hf_overrides": dict(reversed(ENGINE_ARGS["hf_overrides"].items()))}
    assert vllm_fingerprint(ENGINE_ARGS) == vllm_fingerprint(reordered) != vllm_fingerprint({})


def test_the_fingerprint_covers_another_model_and_adapters_by_content():
    found = {vllm_fingerprint({})}
    shutil.copytree("tiny", "other")
    assert {vllm_fingerprint({"model": "other"})} == found
    for content in (b"one", b"two"):
        Path("other/model.safetensors").write_bytes(content)
        found.add(vllm_fingerprint({"model": "other"}))
        found.add(vllm_fingerprint({"default_mm_loras": {"image": "other"}}))
    for alpha in (8, 16):
        Path("tiny/adapter_config.json").write_text(json.dumps({"lora_alpha": alpha}))
        found.add(vllm_fingerprint({}))
    assert len(found) == 7


def test_both_engines_share_one_fingerprint():
    assert vllm_fingerprint({}, "bfloat16") == decide().diagnostics.base_fingerprint


@pytest.mark.parametrize(
    ("own", "merged"),
    [
        ({"rope_theta": 5}, {"rope_theta": 5, "head_dtype": "float32"}),
        ({"head_dtype": "model"}, {"head_dtype": "model"}),
    ],
)
def test_a_users_overrides_are_merged_with_the_float32_head(own, merged):
    checkpoint = open_checkpoint(load_catalog().find("tiny"))
    arguments = with_float32_head({"hf_overrides": own}, checkpoint)
    assert arguments["hf_overrides"] == merged
