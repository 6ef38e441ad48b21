"""Every route and every kind of body holds a request to what its model does."""

import json

import pytest

from tests.server.envelope import refusal
from tests.servers import TICKET

# An estimate is read from labels, so the fake engine can answer it.
EXTRACTION = {
    "model": "clairic",
    "state": "A kettle.",
    "fields": {"price": {"type": "estimate", "min": 1, "max": 100}},
}
PREDICATE = {"input": "Hello.", "questions": [{"type": "predicate", "instructions": "Is it kind?"}]}


@pytest.fixture
def start_with(start_fake, tmp_path):
    """A server with a model for each of the given tasks, named after it."""

    def start(*tasks):
        models = [{"name": t, "source": {"hub": f"fake/{t}"}, "tasks": [t]} for t in tasks]
        (tmp_path / "models.yaml").write_text(json.dumps({"models": models}))
        return start_fake({"catalog": str(tmp_path / "models.yaml"), "model": list(tasks)})

    return start


def as_multipart(server, body):
    return server.http.post("/v1/systemone", files={"request": json.dumps(body)})


def test_the_extract_route_answers_as_the_main_one_does(start_with):
    server = start_with("decide", "extract")
    reply = server.http.post("/v1/extract", json=EXTRACTION).json()
    assert reply["model"] == "extract"
    assert 1 <= reply["answers"]["price"]["value"] <= 100
    assert reply == server.post(EXTRACTION).json() == as_multipart(server, EXTRACTION).json()


def test_the_extract_route_sends_questions_to_theirs(server):
    assert "post these to /v1/systemone" in refusal(
        server.http.post("/v1/extract", json=TICKET), 400
    )


def test_a_model_refuses_the_other_task_however_it_arrives(start_with):
    server = start_with("extract", "decide")
    replies = [
        as_multipart(server, {**EXTRACTION, "model": "decide"}),
        as_multipart(server, {**TICKET, "model": "extract"}),
        server.http.post("/v1/decisions", json={**PREDICATE, "model": "extract"}),
    ]
    assert [r.json()["error"]["code"] for r in replies] == ["BACKEND_CAPABILITY_UNSUPPORTED"] * 3
    assert server.http.post("/v1/decisions", json=PREDICATE).json()["model"] == "decide"
