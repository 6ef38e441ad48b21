"""The `bundle` setting, wherever a model loads."""

import json

import msgspec
import pytest

from systemone import Noul, SetupError, SystemOne
from systemone.heads.base import Content
from systemone.heads.calibration import Calibration, Fitted, encode_calibration
from systemone.heads.maps import Map
from systemone.server import lifecycle
from tests.servers import TICKET
from tests.service.bundles.conftest import run


def test_serve_takes_a_bundle_in_place_of_a_model(bundle, monkeypatch):
    served = []
    monkeypatch.setattr(lifecycle, "run", lambda service, *_: served.append(service.settings.model))
    monkeypatch.setenv("SYSTEMONE_MODEL", "smollm2-135m")
    assert run("serve", "--bundle", bundle).exit_code == 0
    monkeypatch.setenv("SYSTEMONE_BUNDLE", str(bundle))
    assert run("serve", "--model", "smolvlm-256m").exit_code == 0
    assert served == [["little"], ["smolvlm-256m"]]
    assert "keep one" in run("serve").output
    (bundle / "model/config.json").write_text("{}")
    assert "model/config.json: has 2 bytes" in run("serve", "--bundle", bundle).output
    assert len(served) == 2


def test_ask_and_batch_follow_the_variable(bundle, engines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    (tmp_path / "request.json").write_text(json.dumps(TICKET))
    (tmp_path / "questions.json").write_text(json.dumps(TICKET["questions"]))
    (tmp_path / "rows.csv").write_text("state\nMy parcel is lost.\n")
    assert json.loads(run("ask", "request.json").stdout)["model"] == "little"
    result = run("batch", "rows.csv", "--questions", "questions.json", "--out", "answers.csv")
    assert result.exit_code == 0, result.output
    assert [entry.source.folder for entry, _ in engines.loaded] == [str(bundle / "model")] * 2


def test_the_python_api_follows_a_file_and_gives_the_recorded_answers(bundle, tmp_path):
    (config := tmp_path / "config.yaml").write_text("bundle: bundle\n")
    probe = json.loads((bundle / "probes.json").read_text())["probes"]["ticket"]
    with SystemOne(config=config) as one:
        assert msgspec.to_builtins(one.decide(**probe["request"]).answers) == probe["answers"]
    with SystemOne("smollm2-135m", config=config) as one:
        assert one.models()[0].name == "SmolLM2-135M-Instruct"
    (bundle / "model/LICENSE").unlink()
    with pytest.raises(SetupError, match="model/LICENSE: is missing"):
        SystemOne(config=config)


def test_a_bundle_that_is_given_as_a_model_is_recognised(bundle):
    assert "is a bundle, not a model" in run("doctor", "--model", bundle).output


def test_a_calibration_travels_and_applies(model, engines, tmp_path, monkeypatch):
    asked = {"state": "Hello.", "questions": {"kind": Noul(instructions="Is it kind?")}}
    with SystemOne(str(model)) as one:
        base = one.decide(**asked).diagnostics.base_fingerprint
    fitted = Fitted(Content.of(asked["questions"]["kind"]), 100, Map("temperature", 3.0))
    file = tmp_path / "Zoë's fit.json"
    file.write_bytes(encode_calibration(Calibration(1, "little", base, {"kind": fitted})))
    with SystemOne(str(model), calibration=[file]) as one:
        at_home = one.decide(**asked)

    create = ("bundle", "create", model, "--calibration", file, "--out", tmp_path / "out")
    misfit = run(*create, "--dtype", "bfloat16")
    assert (misfit.exit_code, "was made for this model with other" in misfit.output) == (1, True)
    assert run(*create).exit_code == 0
    file.unlink()
    assert run("bundle", "verify", tmp_path / "out").exit_code == 0
    monkeypatch.setenv("SYSTEMONE_BUNDLE", str(tmp_path / "out"))
    with SystemOne() as one:
        at_site = one.decide(**asked)
    assert at_site.diagnostics.questions["kind"].calibrated
    assert at_site.answers == at_home.answers
    assert at_site.diagnostics.fingerprint == at_home.diagnostics.fingerprint
