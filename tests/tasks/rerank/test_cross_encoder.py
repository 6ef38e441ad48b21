import asyncio
import json

import pytest

from systemone.config.catalog import load_catalog
from systemone.engines import checkpoint
from systemone.engines.encoder.checkpoint import is_encoder
from systemone.protocol.errors import SetupError
from systemone.sdk.backends import connect
from tests.server.envelope import refusal


@pytest.fixture
def server(start_fake):
    return start_fake({"model": ["ms-marco", "fake/fake"]})


def rerank(server, **body):
    return server.http.post("/v1/rerank", json={"query": "a b c", "documents": ["a"], **body})


def test_it_reranks_by_default_and_the_language_model_beside_it_decides(server):
    assert rerank(server).json()["model"] == "ms-marco-MiniLM-L6-v2"
    assert rerank(server, model="fake").json()["model"] == server.post().json()["model"] == "fake"


def test_each_score_goes_to_its_document_and_a_long_one_is_read_to_its_end(server):
    long = "word " * 200 + "a b c"
    results = rerank(server, documents=["x x a b", long, "", "a"]).json()["results"]
    assert [(it["index"], it["logit"]) for it in results] == [(1, 1), (0, 0), (3, -1), (2, -2)]
    assert results[0]["span"][1] == len(long)


def test_it_takes_neither_instructions_nor_questions(server):
    assert "use a language model" in refusal(rerank(server, instructions="Recent?"), 400)
    body = {"model": "ms-marco", "state": "a", "questions": {"q": {"type": "noul"}}}
    assert "does not decide" in refusal(server.post(body), 400)


def test_a_classifier_with_several_labels_is_refused(tmp_path):
    config = {"architectures": ["BertForSequenceClassification"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    entry = load_catalog().find(str(tmp_path))
    assert not is_encoder(entry)
    with pytest.raises(SetupError, match=r"exactly one label; set `backend\.allow_unsupported"):
        checkpoint.open_checkpoint(entry)


@pytest.mark.real
def test_the_logits_are_those_of_transformers():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = checkpoint.locate(load_catalog().find("ms-marco").source)
    query = "How long does a refund take?"
    documents = [
        "Refunds take five days.",
        "Zoë paid 1.10 in 東京.\n" * 40,
        "No",
        "We ship abroad.",
    ]

    async def ask():
        backend = connect(str(folder))  # known by its files alone
        try:
            body = json.dumps({"query": query, "documents": documents})
            return await backend.rerank(body.encode())
        finally:
            await backend.close()

    results = sorted(asyncio.run(ask()).results, key=lambda result: result.index)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer([query] * 4, documents, padding=True, return_tensors="pt")
    logits = AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits[:, 0]
    assert [it.logit for it in results] == pytest.approx(logits.tolist(), abs=1e-4)
