"""Cohere's client and Haystack, unchanged, against the rerank routes."""

import cohere
import pytest

from tests.clients.test_docs import aimed
from tests.manual import blocks, page

GUIDE = page("guides/rerank.md")
DOCUMENTS = ["red", "red green blue", "red green"]


@pytest.fixture
def server(start_fake):
    return start_fake({"model": ["fake/fake", "ms-marco"]})


@pytest.mark.parametrize("code", blocks(GUIDE, "python"), ids=["cohere", "haystack"])
def test_the_guides_snippets(code, server, monkeypatch, capsys):
    monkeypatch.setenv("HAYSTACK_TELEMETRY_ENABLED", "False")
    monkeypatch.setenv("HAYSTACK_LOGGING_IGNORE_STRUCTLOG", "true")
    exec(aimed(code, server), {})
    assert capsys.readouterr().out == "A refund will take five days.\n"


def test_coheres_first_version_takes_objects_and_returns_them(server):
    client = cohere.Client(api_key="any", base_url=server.url)
    reply = client.rerank(
        query="blue green red",
        documents=[{"text": text} for text in DOCUMENTS],
        top_n=2,
        return_documents=True,
        max_chunks_per_doc=3,
    )
    assert [(it.index, it.document.text) for it in reply.results] == [
        (1, DOCUMENTS[1]),
        (2, DOCUMENTS[2]),
    ]
    assert reply.results[1].relevance_score == 0.5


def test_coheres_client_raises_its_own_error_with_our_message(server):
    client = cohere.ClientV2(api_key="any", base_url=server.url)
    with pytest.raises(cohere.BadRequestError) as raised:
        client.rerank(model="rerank-v3.5", query=" ", documents=DOCUMENTS)
    assert raised.value.body["message"].startswith("query: is empty")


def test_coheres_client_reads_relevant_spans(server):
    client = cohere.ClientV2(api_key="any", base_url=server.url)
    spans = cohere.RerankRelevantSpans(mode="enabled", threshold=0.5, max_spans=3)
    reply = client.rerank(
        model="ms-marco", query="red green", documents=DOCUMENTS[2:], relevant_spans=spans
    )
    [result] = reply.results
    [span] = result.relevant_spans
    assert (span.start, span.end, span.score) == (0, len(DOCUMENTS[2]), result.relevance_score)
