import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

import systemone
from systemone.cli import main
from tests.training.tickets import QUESTIONS, TYPICAL, tickets


def command(*words):
    result = CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def model_folder(name, *, encoder):
    (folder := Path(name)).mkdir()
    save_file({"weight": np.ones(2, np.float32)}, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    if encoder:
        modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text("{}")
    return folder


@pytest.mark.parametrize(("served", "place"), [("language", "encoder-*"), ("words", "model")])
def test_a_bundle_carries_a_classifier_and_its_encoder(engines, monkeypatch, served, place):
    monkeypatch.setattr("systemone.cli.bundle.disable_hub_access", lambda: None)
    folders = [model_folder("language", encoder=False), model_folder("words", encoder=True)]
    systemone.train(tickets(), QUESTIONS, "triage", encoder="words", max_error=0.05)
    command("bundle", "create", served, "--classifier", "triage", "--out", "bundle")
    for folder in folders:
        shutil.rmtree(folder)
    Path("triage").unlink()

    (encoder,) = Path("bundle").glob(place)
    assert (encoder / "1_Pooling/config.json").is_file()
    assert "classifier triage" in command("bundle", "verify", "bundle")
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    with systemone.SystemOne() as one:
        detail = one.decide(TYPICAL, QUESTIONS).diagnostics.questions["team"]
    assert (detail.answered_by, detail.accept) == ("triage", True)
    assert engines.encoders[-1].source.folder == str(encoder.resolve())
