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
from systemone.config.catalog import load_catalog
from systemone.engines import checkpoint
from systemone.sdk.backends import connect
from tests.fit.training.test_language_model import by_words, knowing
from tests.fit.training.test_states import photo
from tests.fit.training.tickets import QUESTIONS, TEAM, TYPICAL, tickets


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


def test_a_bundle_carries_the_encoders_of_images_and_of_a_calibrations_scope(
    run, engines, monkeypatch
):
    monkeypatch.setattr("systemone.cli.bundle.disable_hub_access", lambda: None)
    folders = [model_folder(it, encoder=it == "words") for it in ("language", "words", "eyes")]
    Path("eyes/preprocessor_config.json").write_text("{}")
    Path("m.yaml").write_text("{models: [], defaults: {encoder: ./words, image_encoder: ./eyes}}")
    monkeypatch.setenv("SYSTEMONE_CATALOG", "m.yaml")
    engines.logprobs = knowing(by_words)
    run(
        "calibrate",
        tickets(),
        "--model",
        "language",
        "--max-error",
        0.1,
        "--out",
        "c.json",
        questions=TEAM,
    )
    rows = [{"photo": f"{at}.png", "urgent": at % 2} for at in range(12)]
    for at, row in enumerate(rows):
        photo(row["photo"], 255 * row["urgent"], at, 0)
    systemone.train(rows, {"urgent": QUESTIONS["urgent"]}, "photos", image="photo")
    command("bundle", "create", "language", "--calibration", "c.json", "--out", "bundle")
    command("bundle", "update", "bundle", "--classifier", "photos")
    for folder in folders:
        shutil.rmtree(folder)

    assert [it.stat().st_mode & 0o77 for it in Path("bundle").glob("c*/*")] == [0, 0]
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    with systemone.SystemOne() as one:
        assert one.decide(TYPICAL, TEAM).diagnostics.questions["team"].in_scope
        reply = one.decide("", {"urgent": QUESTIONS["urgent"]}, images=[Path("1.png")])
    assert reply.answers["urgent"].noul > 0.9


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


def test_a_bundle_of_the_default_model_carries_its_delegate_and_its_encoder(engines, monkeypatch):
    monkeypatch.setattr("systemone.cli.bundle.disable_hub_access", lambda: None)
    catalog = load_catalog(None)
    default = catalog.find(catalog.defaults.cpu)
    parts = [default, catalog.find(default.delegate), catalog.find(catalog.defaults.encoder)]
    hub = {it.source.hub: model_folder(it.name, encoder=it is parts[2]) for it in parts}
    for folder in hub.values():
        (folder / "LICENSE").write_text("Free for tests.")
    labels = {"0": "entailment", "1": "not_entailment"}
    config = {"architectures": ["DebertaV2ForSequenceClassification"], "id2label": labels}
    (hub[default.source.hub] / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(checkpoint, "snapshot", lambda source, *_, **__: hub[source.hub])
    command("bundle", "create", default.name, "--out", "bundle")
    for name in [*hub]:
        shutil.rmtree(hub.pop(name))

    report = command("bundle", "verify", "bundle")
    assert all(probe in report for probe in ("ticket", "image", "shortlist"))
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    photo("a.png", 0, 0, 0)
    with systemone.SystemOne() as one:
        text, seen = one.decide(TYPICAL, TEAM), one.decide("", TEAM, images=[Path("a.png")])
    assert [it.diagnostics.model for it in (text, seen)] == [default.name, default.delegate]
    assert all(Path(it.source.folder).parent.name == "bundle" for it in engines.encoders[-2:])
    assert {it.info.digest for it in engines.encoders[-2:]} == {
        f"words of {it.name}" for it in parts[::2]
    }


def test_a_bundle_verifies_once_it_has_a_classifier_whose_question_resembles_a_probe(monkeypatch):
    monkeypatch.setattr("systemone.cli.bundle.disable_hub_access", lambda: None)
    model_folder("language", encoder=False)
    model_folder("words", encoder=True)
    systemone.train(tickets(60), TEAM, "triage", encoder="words")
    command("bundle", "create", "language", "--out", "bundle")
    command("bundle", "update", "bundle", "--classifier", "triage")
    assert "ticket" in command("bundle", "verify", "bundle")
