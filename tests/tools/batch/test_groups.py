import json
from pathlib import Path

import pytest

from systemone.protocol.batch import BatchResult
from systemone.protocol.errors import SystemOneError
from systemone.sdk import runner
from systemone.sdk.client import Client
from tests.fit.evals.workspace import tickets


@pytest.fixture
def sent(workspace, monkeypatch):
    """The number of states in each request, which is None for a single one."""
    counts = []

    async def post(client, path, body, call_id, post=Client._post):
        counts.append(len(json.loads(body).get("states", ())) or None)
        return await post(client, path, body, call_id)

    monkeypatch.setattr(Client, "_post", post)
    workspace.set_questions("refund")
    return counts


def run(workspace, concurrency=16, status=0):
    workspace.run("batch", "--out", "out.csv", "--concurrency", concurrency, status=status)
    return Path("out.csv").read_text()


def test_rows_go_in_groups_and_get_the_answers_and_errors_of_single_requests(workspace, sent):
    rows = tickets(25)
    rows[3]["state"], rows[12]["state"] = "", "x" * 20_000
    workspace.set_rows(rows)
    grouped = run(workspace, status=3)
    assert sent == [None, 7, 8, 8]
    assert grouped == run(workspace, concurrency=1, status=3)


def test_a_gateway_without_the_route_gets_single_requests(workspace, sent, monkeypatch):
    expected = run(workspace)
    sent.clear()
    monkeypatch.setattr(
        Client, "answer_many", lambda client, body, call_id: client._post("v0", body, call_id)
    )
    assert run(workspace) == expected
    assert sent.count(None) == 30
    assert len(sent) < 40  # each refused group halves the next


def test_groups_shrink_to_what_the_server_takes(workspace, sent):
    workspace.set_rows(tickets(41))
    expected = run(workspace)
    workspace.start({"request.max_batch_items": 5})
    assert run(workspace) == expected
    assert sent[-2:] == [4, 4]


def test_a_large_group_is_not_sent(workspace, sent, monkeypatch):
    monkeypatch.setattr(runner, "MAX_GROUP_BYTES", 260)
    run(workspace)
    assert max(filter(None, sent)) < 8


def test_a_state_that_the_server_had_no_time_for_is_sent_again(workspace, sent, monkeypatch):
    async def answer_many(client, body, call_id, answer_many=Client.answer_many):
        reply = await answer_many(client, body, call_id=call_id)
        reply.results[-1] = BatchResult.of(SystemOneError("REQUEST_TIMEOUT", "too late"))
        return reply

    expected = run(workspace)
    monkeypatch.setattr(Client, "answer_many", answer_many)
    assert run(workspace) == expected
