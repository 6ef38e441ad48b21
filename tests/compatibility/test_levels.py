"""Files of the first release select its behaviour, and new files record the current one.

Commit bd85504 made everything in `level-1/`, on the one-layer model in its bundle:

- the bundle, `calibration.json` and the journal in bfloat16, with `backend.layout: auto`;
- `engine-args.json` on vLLM, with `ENGINE_ARGS` below and `model` naming the model's own folder.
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
from systemone.config.compatibility import Change
from systemone.config.settings import BackendSettings
from systemone.engines import checkpoint
from systemone.engines.checkpoint import open_checkpoint
from systemone.engines.identity import identify, with_float32_head
from systemone.service.fingerprint import base_fingerprint
from tests.fakes import FakeEngine
from tests.service.bundles.conftest import run

pytestmark = pytest.mark.real

OLD = Path(__file__).parent / "level-1"
MODEL = OLD / "bundle/model"
ENGINE_ARGS = {"hf_overrides": {"rms_norm_eps": 0.001, "attention_bias": False}}
QUESTIONS = json.loads((OLD / "questions.json").read_text())


def recorded(name):
    return json.loads((OLD / name).read_text())["base_fingerprint"]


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


def notices(caplog):
    return [text for text in caplog.messages if "compatibility level" in text]


@pytest.mark.usefixtures("_auto_layout")
def test_an_old_calibration_selects_the_old_behaviour_with_one_log_line(caplog):
    with caplog.at_level(logging.WARNING):
        diagnostics = decide(calibration=["calibration.json"]).diagnostics
    assert diagnostics.base_fingerprint == recorded("calibration.json")
    assert diagnostics.questions["late"].calibrated
    assert diagnostics.compatibility_level == 1
    (notice,) = notices(caplog)
    assert "calibration.json again with `systemone calibrate`" in notice
    assert Change.FLOAT32_HEAD.before in notice
    assert Change.FIXED_LAYOUT.before in notice
    assert Change.CHECKPOINT_FORMAT.before in notice


@pytest.mark.usefixtures("_auto_layout")
def test_the_setting_wins_over_a_file(monkeypatch):
    monkeypatch.setenv("SYSTEMONE_BACKEND_COMPATIBILITY_LEVEL", "2")
    (Path("tiny") / "decision_config.json").unlink()
    with pytest.raises(SetupError, match="compatibility level"):
        decide(calibration=["calibration.json"])


def test_an_old_bundle_gives_its_recorded_answers(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # restores what `verify` sets
    result = run("bundle", "verify", "bundle")
    assert result.exit_code == 0, result.output
    assert result.output.count("runs at compatibility level 1") == 1
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    assert decide(None).diagnostics.base_fingerprint == recorded("calibration.json")


@pytest.mark.usefixtures("_auto_layout")
def test_an_old_calibration_wins_over_a_template_that_the_catalog_has_gained(monkeypatch, caplog):
    Path("tiny/decision_config.json").unlink()
    monkeypatch.setattr(checkpoint, "snapshot", lambda *_, **__: Path("tiny"))
    reply = decide("PelaAI/KnowLine-4B-Gen5.5", calibration="calibration.json")
    assert reply.diagnostics.base_fingerprint == recorded("calibration.json")
    assert Change.CHECKPOINT_FORMAT.before in notices(caplog)[0]


@pytest.mark.usefixtures("_auto_layout")
def test_an_old_journal_resumes_with_the_old_behaviour():
    asked = ("rows.csv", "--questions", "questions.json", "--model", "tiny", "--diagnostics")
    fingerprint = re.search(r'"fingerprint":"(\w+)"', Path("out.csv.resume").read_text())[1]
    result = run("batch", *asked, "--out", "out.csv")
    assert result.exit_code == 0, result.output
    assert "Resuming after 3 of 40 rows" in result.output
    assert result.output.count("runs at compatibility level 1") == 1
    assert Path("out.csv").read_text().count(fingerprint) == 40


@pytest.mark.parametrize("level", [1, 2])
def test_new_files_record_their_level_and_select_it(monkeypatch, level):
    with monkeypatch.context() as patch:
        patch.setenv("SYSTEMONE_BACKEND_COMPATIBILITY_LEVEL", str(level))
        asked = ("rows.csv", "--questions", "questions.json", "--model", "tiny")
        assert run("calibrate", *asked, "--out", "new.json").exit_code == 0
        assert run("bundle", "create", "tiny", "--out", "new").exit_code == 0
    made = json.loads(Path("new.json").read_text())
    diagnostics = decide(calibration=["new.json"]).diagnostics
    assert diagnostics.compatibility_level == {1: 1, 2: None}[level]
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "new")
    assert decide(None).diagnostics.base_fingerprint == made["base_fingerprint"]


@pytest.mark.usefixtures("_auto_layout")
def test_files_of_two_levels_are_refused_where_the_level_matters():
    newer = json.loads(Path("calibration.json").read_text())
    Path("new.json").write_text(json.dumps(newer | {"version": 2, "compatibility_level": 2}))
    with pytest.raises(SetupError, match=r"new\.json: was made at compatibility level 2"):
        decide(calibration=["calibration.json", "new.json"])


def test_an_unaffected_setup_is_the_same_at_both_levels_and_logs_nothing(monkeypatch, caplog):
    (Path("tiny") / "decision_config.json").unlink()
    current = decide(dtype="float32")
    monkeypatch.setenv("SYSTEMONE_BACKEND_COMPATIBILITY_LEVEL", "1")
    old = decide(dtype="float32")
    assert old.answers == current.answers
    assert old.diagnostics.fingerprint == current.diagnostics.fingerprint
    assert (old.diagnostics.compatibility_level, notices(caplog)) == (None, [])


@pytest.mark.parametrize(("level", "dtype"), [("1", "torch.bfloat16"), ("2", "torch.float32")])
def test_the_level_decides_whether_logits_are_rounded(monkeypatch, level, dtype):
    from transformers import LlamaForCausalLM

    forward, dtypes = LlamaForCausalLM.forward, set()

    def recording(model, **inputs):
        dtypes.add(str((output := forward(model, **inputs)).logits.dtype))
        return output

    monkeypatch.setattr(LlamaForCausalLM, "forward", recording)
    monkeypatch.setenv("SYSTEMONE_BACKEND_COMPATIBILITY_LEVEL", level)
    decide()
    assert dtypes == {dtype}


def vllm_fingerprint(arguments, level=None, dtype="float32"):
    """As the vLLM engine computes it, without the minute that vLLM takes to start."""
    entry, backend = load_catalog().find("tiny"), BackendSettings(compatibility_level=level)
    checkpoint = open_checkpoint(entry, backend)
    ours = {"model": str(checkpoint.folder), "dtype": dtype}
    arguments = with_float32_head(ours | arguments, checkpoint, backend)
    engine = FakeEngine(checkpoint.chat)
    digest, _ = identify("vllm", arguments, checkpoint, entry, backend)
    engine.info = structs.replace(engine.info, digest=digest, precision=dtype)
    return base_fingerprint(engine, entry, backend)


def test_the_fingerprint_ignores_the_order_of_keys_and_old_files_still_match():
    reordered = {"hf_overrides": dict(reversed(ENGINE_ARGS["hf_overrides"].items()))}
    assert vllm_fingerprint(ENGINE_ARGS) == vllm_fingerprint(reordered) != vllm_fingerprint({})
    assert vllm_fingerprint(ENGINE_ARGS, level=1) == recorded("engine-args.json")


def test_the_fingerprint_covers_another_model_and_adapters_by_content():
    plain, plain_before = vllm_fingerprint({}), vllm_fingerprint({}, level=1)
    shutil.copytree("tiny", "other")
    assert vllm_fingerprint({"model": "other"}) == plain
    found = {plain}
    for content in (b"one", b"two"):
        Path("other/model.safetensors").write_bytes(content)
        found.add(vllm_fingerprint({"model": "other"}))
        found.add(vllm_fingerprint({"default_mm_loras": {"image": "other"}}))
    for alpha in (8, 16):
        Path("tiny/adapter_config.json").write_text(json.dumps({"lora_alpha": alpha}))
        found.add(vllm_fingerprint({}))
    assert len(found) == 7
    assert vllm_fingerprint({"model": "other"}, level=1) == plain_before


def test_both_engines_and_an_explicit_float32_head_share_one_fingerprint():
    (Path("tiny") / "decision_config.json").unlink()
    explicit = vllm_fingerprint({"hf_overrides": {"head_dtype": "float32"}}, 1, "bfloat16")
    assert explicit == vllm_fingerprint({}, None, "bfloat16") != vllm_fingerprint({}, 1, "bfloat16")
    assert explicit == decide().diagnostics.base_fingerprint


@pytest.mark.parametrize(
    ("own", "merged"),
    [
        ({"rope_theta": 5}, {"rope_theta": 5, "head_dtype": "float32"}),
        ({"head_dtype": "model"}, {"head_dtype": "model"}),
    ],
)
def test_a_users_overrides_are_merged_with_the_float32_head(own, merged):
    checkpoint = open_checkpoint(load_catalog().find("tiny"))
    arguments = with_float32_head({"hf_overrides": own}, checkpoint, BackendSettings())
    assert arguments["hf_overrides"] == merged
