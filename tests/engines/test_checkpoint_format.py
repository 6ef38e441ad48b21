"""Checkpoints with a format of their own, served by the one-layer model of the level tests."""

import json
import math
import shutil
from pathlib import Path

import pytest

from systemone import Choice, Noul, Score, SetupError, SystemOne, SystemOneError
from systemone.config.catalog import load_catalog
from systemone.config.settings import BackendSettings
from systemone.engines.checkpoint import locate
from systemone.engines.checkpoint_format import find_format
from tests.compatibility.test_first_release import MODEL
from tests.service.bundles.conftest import edit, run

OWN = {"prompt": "{{ wording.lead }} {{ state }}\n", "wording": {"lead": "Ours."}}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(MODEL, tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYSTEMONE_BACKEND_ENGINE", "transformers")
    monkeypatch.setenv("SYSTEMONE_CATALOG", "catalog.yaml")
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # restores what `bundle verify` sets
    write_entry()


def write_entry(**keys):
    entry = {"name": "tiny", "source": {"folder": "tiny"}, **keys}
    Path("catalog.yaml").write_text(json.dumps({"models": [entry]}))


def found(**backend):
    config = json.loads(Path("tiny/config.json").read_text())
    entry = load_catalog("catalog.yaml").find("tiny")
    return find_format(entry, Path("tiny"), config, BackendSettings(**backend))


@pytest.mark.parametrize(
    ("prompt", "source"),
    [
        ({}, "decision_config.json"),
        ({"layout": "state_first"}, "decision_config.json"),
        ({"closing": "One letter."}, None),
        ({"reply": "Answer:"}, None),
        ({"template": "none"}, None),
        ({"template": OWN}, "prompt.template"),
        ({"template": "own.json"}, "own.json"),
    ],
)
def test_an_entrys_own_prompt_wins_over_the_checkpoints(prompt, source):
    Path("own.json").write_text(json.dumps(OWN), "utf-16")
    write_entry(prompt=prompt)
    assert found().source.endswith(source) if source else found().spec is None


def test_one_setting_replaces_the_wording():
    write_entry(prompt={"template": OWN})
    assert found(wording={"lead": "Theirs."}).spec.wording == {"lead": "Theirs."}
    with pytest.raises(SetupError, match="no wording `led`; its names are: lead"):
        found(wording={"led": "Theirs."})


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("head.pt", {}, r"read-out head of its own \(head.pt\)"),
        ("decision_config.json", {"head": "rows.safetensors"}, "read-out head"),
        ("readout.json", {"readout": "head"}, "read-out head"),
        ("config.json", {"architectures": ["LlamaForSequenceClassification"]}, "read-out head"),
        ("readout.json", {"attention": "noncausal"}, "bidirectional"),
        ("config.json", {"text_config": {"is_causal": False}}, "bidirectional"),
        ("config.json", {"use_bidirectional_attention": "all"}, "bidirectional"),
        (
            "config.json",
            {"modeling_overrides": {"attention": {"full_attention": "block_bidirectional"}}},
            "bidirectional",
        ),
        ("decision_config.json", {"format_id": "other-v9"}, "the format `other-v9`"),
        ("decision_config.json", {"format": "other"}, "is in `other`"),
        ("decision_config.json", [], "must hold a JSON object"),
    ],
)
def test_a_checkpoint_that_would_answer_wrongly_is_refused_with_cause_and_override(
    file, content, cause, caplog
):
    Path("tiny", file).write_text(json.dumps(content))
    with pytest.raises(SetupError, match=f"{cause}.*backend.allow_unsupported_checkpoint"):
        found()
    found(allow_unsupported_checkpoint=True)
    assert "may answer wrongly" in caplog.text


def test_bidirectional_attention_within_images_and_a_causal_mode_are_fine():
    causal = {"attention": {"full_attention": "causal"}}
    keys = {"use_bidirectional_attention": "vision", "modeling_overrides": causal}
    edit(Path("tiny/config.json"), lambda config: config.update(keys))
    assert found().spec is not None


@pytest.mark.parametrize(("file", "cause"), [("head.pt", "read-out"), ("x", "only an adapter")])
def test_an_adapter_without_a_model_is_named(file, cause):
    Path("tiny/config.json").rename("tiny/adapter_config.json")
    Path("tiny", file).touch()
    with pytest.raises(SetupError, match=cause):
        locate(load_catalog().find("tiny").source)


@pytest.mark.real
def test_a_shipped_template_is_served_with_its_types_limits_and_temperatures():
    Path("tiny/fit.json").write_text('{"t": {"noul": 4, "choice": 3, "choice:2": 0.5}}')
    keys = {"temperature": "@fit.json#t", "types": ["choice", "noul"], "max_options": 5}
    edit(Path("tiny/decision_config.json"), lambda template: template.update(keys))
    questions = {"n": Noul(instructions="Late?"), "c": Choice(criteria={"x": None, "y": None})}

    def logits(reply):
        first = reply.answers["n"].noul, reply.answers["c"].probabilities["x"]
        return [math.log(p / (1 - p)) for p in first]

    with SystemOne("tiny") as one:
        noul, choice = logits(one.decide("Hi", questions, temperature=1))
        assert logits(one.decide("Hi", questions)) == pytest.approx([noul / 4, choice / 0.5], 1e-3)
        (card,) = one.models()
        assert (card.capabilities.questions, card.limits.choice_options) == (["noul", "choice"], 5)
        with pytest.raises(SystemOneError, match="only these types"):
            one.decide("Hi", {"s": Score(criteria=["a", "b"])})
        assert (
            0
            <= one.extract("Hi", {"n": {"type": "estimate", "min": 0, "max": 9}}).answers["n"].p90
            <= 9
        )


@pytest.mark.real
def test_a_bundle_carries_the_template_its_wording_and_the_override(monkeypatch):
    def fingerprint(model):
        with SystemOne(model) as one:
            return one.decide("Hi", {"n": Noul()}).diagnostics.base_fingerprint

    Path("own.json").write_text(json.dumps(OWN))
    Path("tiny/readout.json").write_text('{"attention": "noncausal"}')
    write_entry(prompt={"template": "own.json"})
    with monkeypatch.context() as patch:
        patch.setenv("SYSTEMONE_BACKEND_ALLOW_UNSUPPORTED_CHECKPOINT", "true")
        ours = fingerprint("tiny")
        patch.setenv("SYSTEMONE_BACKEND_WORDING", "{lead: Theirs.}")
        theirs = fingerprint("tiny")
        assert run("bundle", "create", "tiny", "--out", "bundle").exit_code == 0
    Path("own.json").unlink()
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    assert fingerprint(None) == theirs != ours
