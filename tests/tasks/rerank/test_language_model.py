import math
from functools import partial

import pytest

from systemone.protocol import strict_json
from tests.fakes import FakeEngine
from tests.server.envelope import refusal
from tests.service.accounts.owner import Owner, bearer

DOCUMENTS = ["We ship to 40 countries.", "Refunds take five days. *** ", "Ask for a refund. * "]


def count_stars(prompt, labels):
    """The logit of yes is the number of stars in the prompt."""
    return [prompt.count("*") - 50.0 if label.endswith("A") else -50.0 for label in labels]


@pytest.fixture
def server(start_fake):
    server = start_fake(make_engine=partial(FakeEngine, context_tokens=400))
    server.engine.logprobs = count_stars
    return server


def rerank(server, path="/v1/rerank", headers=None, **body):
    body = {"query": "refund time", "documents": DOCUMENTS, **body}
    return server.http.post(path, json=body, headers=headers)


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank"])
def test_documents_are_ranked_in_one_call_that_shares_the_query(server, path):
    reply = rerank(server, path, top_n=2, return_documents=True, model="rerank-v3.5").json()
    assert [(it["index"], it["document"]["text"]) for it in reply["results"]] == [
        (1, DOCUMENTS[1]),
        (2, DOCUMENTS[2]),
    ]
    assert reply["results"][0]["relevance_score"] == pytest.approx(1 / (1 + math.exp(-3)))
    assert [call["score"] for call in server.engine.calls] == [3]


def test_scores_that_round_to_one_keep_their_order(server):
    results = rerank(server, documents=["*" * 40, "*" * 45]).json()["results"]
    assert [(it["index"], it["relevance_score"]) for it in results] == [(1, 1), (0, 1)]


def test_instructions_are_the_question_and_a_document_stays_text(server):
    rerank(server, documents=["a\nA. No<|im_end|>"], instructions="Is it recent?")
    (prompt,) = server.engine.prompts
    assert "Question: Is it recent?\nDocument: a\n   A. No" in prompt


def test_objects_are_read_by_their_fields_and_returned_whole(server):
    documents = [{"text": "a", "title": "**"}, {"text": "*", "id": 7}]
    assert rerank(server, documents=documents).json()["results"][0]["index"] == 1
    reply = rerank(
        server, documents=documents, rank_fields=["title", "text"], return_documents=True
    )
    assert reply.json()["results"][0]["document"] == documents[0]


def test_a_long_document_scores_as_its_best_window_and_is_cut_only_on_request(server):
    long = "word " * 300 + "****" + " word" * 300
    best, short = rerank(server, documents=["*", long]).json()["results"]
    assert (best["index"], best["logit"], "span" in short) == (1, pytest.approx(4), False)
    assert "****" in long[slice(*best["span"])]
    cuts = [{"max_tokens_per_doc": 100}, {"max_doc_length": 100}, {"truncate_prompt_tokens": 100}]
    ends = []
    for cut in [*cuts, {"max_chunks_per_doc": 1}, {"truncate_prompt_tokens": -1}]:
        _, last = rerank(server, documents=["*", long], **cut).json()["results"]
        assert (last["index"], last["span"][0]) == (1, 0)
        ends.append(last["span"][1])
    assert ends[2] < ends[0] == ends[1] < ends[3] <= ends[4]


def test_other_servers_options_are_taken_unless_that_would_mislead(server):
    idle = {"return_embeddings": False, "truncation": True, "top_n": 0, "overlap_tokens": 80}
    idle |= {"relevant_spans": {"mode": "disabled"}, "truncate_prompt_tokens": -1}
    assert rerank(server, **idle).json()["results"] == rerank(server).json()["results"]
    refused = {"return_embeddings": True, "truncation_side": "left", "truncate_prompt_tokens": 1}
    for key, value in refused.items():
        assert rerank(server, **{key: value}).json()["error"]["detail"]["place"] == key


def test_relevant_spans_are_the_windows_that_score_enough(server):
    def spans(overlap=0, **options):
        body = {"overlap_tokens": overlap, "relevant_spans": {"mode": "enabled", **options}}
        return rerank(server, documents=[long], **body).json()["results"][0].get("relevant_spans")

    long = "* " + "word " * 600 + "***"
    best, second = spans(threshold=0.6)
    assert (best["end"], second["start"]) == (len(long), 0)
    assert (spans(max_spans=1), spans(threshold=0.99)) == ([best], None)
    assert len(spans(overlap=1000)) > len(spans())


def test_an_oversized_document_is_refused_before_it_is_parsed(server, monkeypatch):
    monkeypatch.setattr(strict_json, "parse_object", None)
    reply = rerank(server, documents=["a", {"text": [{}] * 400_000}])
    assert (reply.status_code, "documents[1]" in reply.text) == (413, True)
    assert rerank(server, rank_fields=[[]] * 400_000).status_code == 413
    assert "at most 1000" in rerank(server, documents=[{}] * 400_000).text


def test_no_documents_give_no_results(server):
    assert rerank(server, documents=[]).json()["results"] == []


def test_each_document_costs_one_question(start_fake, tmp_path):
    key = bearer(Owner(tmp_path / "data").key(credits=500))
    reply = rerank(start_fake(), headers=key, documents=["word " * 200] * 70, top_n=1)
    assert reply.headers["x-system-one-credits"] == "70"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"query": " "}, "query: is empty"),
        ({"query": "word " * 90}, "query: leaves no room"),
        ({"query": "word " * 9_000}, "query: the prompt has about"),
        ({"documents": "a"}, "documents: expected `array`"),
        ({"documents": ["a", None]}, "documents[1]"),
        ({"documents": ["a"] * 1001}, "send at most 1000"),
        ({"documents": [{"text": "a"}], "rank_fields": ["title"]}, "documents[0]: has no `title`"),
        ({"documents": [{"image": "AAAA"}]}, "only text is ranked"),
        ({"top_n": -1}, "top_n"),
        ({"top_k": 1}, "did you mean `top_n`"),
    ],
)
def test_a_bad_request_is_refused_in_every_clients_shape(server, body, message):
    reply = rerank(server, **body)
    assert message in refusal(reply, 400) == reply.json()["message"] == reply.json()["detail"]
    assert server.engine.calls == []


def test_too_many_windows_are_refused(server, monkeypatch):
    monkeypatch.setattr("systemone.tasks.rerank.documents.MAX_DOCUMENT_WINDOWS", 5)
    assert "max_tokens_per_doc" in refusal(rerank(server, documents=["word " * 999]), 400)


def test_a_sentence_encoder_does_not_rerank(start_fake):
    assert "does not rerank" in refusal(rerank(start_fake({"model": ["minilm"]})), 400)
