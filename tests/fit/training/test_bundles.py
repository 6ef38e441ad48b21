import asyncio
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

import systemone
from systemone.cli import main
from systemone.sdk.backends import connect
from tests.fit.training.tickets import QUESTIONS, TYPICAL, tickets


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


async def rerank(body):
    backend = connect()
    try:
        return await backend.rerank(body)
    finally:
        await backend.close()


def cross_encoder_folder(name):
    config = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "score"}}
    (model_folder(name, encoder=False) / "config.json").write_text(json.dumps(config))
    return Path(name)


@pytest.mark.parametrize("models", [["pairs"], ["language", "--reranker", "pairs"]], ids=" ".join)
def test_a_bundle_carries_a_cross_encoder_and_its_cut_off(monkeypatch, models):
    monkeypatch.setattr("systemone.cli.bundle.disable_hub_access", lambda: None)
    folders = [model_folder("language", encoder=False), cross_encoder_folder("pairs")]
    Path("p.csv").write_text("query,document,relevant\na b,a b,1\nc d,c d,1\n")
    command("calibrate", "p.csv", "--min-recall", 0.1, "--model", "pairs", "--out", "cut.json")
    command("bundle", "create", *models, "--calibration", "cut.json", "--out", "bundle")
    for folder in folders:
        shutil.rmtree(folder)

    command("bundle", "update", "bundle", "--calibration", "cut.json")
    assert "relevance_score" in command("bundle", "verify", "bundle")
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    ranking = asyncio.run(rerank(b'{"query": "e f", "documents": ["e", "e f"]}'))
    assert (ranking.model, [it.accept for it in ranking.results]) == ("pairs", [True, False])


def test_a_bundle_carries_the_encoder_of_its_shortlists(monkeypatch):
    folders = [model_folder("language", encoder=False), model_folder("words", encoder=True)]
    Path("c.yaml").write_text("backend: {shortlist: 2, shortlist_encoder: ./words}")
    command("bundle", "create", "language", "--config", "c.yaml", "--out", "bundle")
    for folder in folders:
        shutil.rmtree(folder)

    assert "shortlist" in json.loads(Path("bundle/probes.json").read_text())["probes"]
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    with systemone.SystemOne() as one:
        answer = one.decide("c b", {"q": systemone.Choice(criteria=dict.fromkeys("abc"))})
    assert answer.answers["q"].shortlist == ["b", "c"]
