import asyncio
import json

import pytest

from systemone.protocol import strict_json
from tests.server.envelope import refusal
from tests.servers import TICKET
from tests.service.accounts.owner import Owner, bearer

PATH = "/v1/systemone/batch"
QUESTIONS = TICKET["questions"]
REFUND = {"refund": QUESTIONS["refund"]}


def post(server, states, questions=REFUND, headers=None, **extra):
    body = json.dumps({"states": states, "questions": questions, **extra})
    return server.http.post(PATH, content=body, headers=headers)


def codes(reply):
    return [result.get("error", {}).get("code") for result in reply.json()["results"]]


def test_each_state_gets_the_response_of_a_single_request(server):
    states = ["Refund me.", {"price": 1.5, "n": 2}, ["a", "b"], ""]
    reply = post(server, states, QUESTIONS, temperature=2).json()
    singles = [server.post({**TICKET, "state": it, "temperature": 2}).json() for it in states]
    for key in ("model", "answers", "usage"):
        assert [it[key] for it in reply["results"]] == [it[key] for it in singles]
    assert reply["usage"]["input_tokens"] == sum(it["usage"]["input_tokens"] for it in singles)


def test_a_thousand_states_keep_their_order(server):
    server.engine.logprobs = lambda prompt, labels: [
        -int(prompt.split("#")[1]) / 100 if label.endswith("A") else 0 for label in labels
    ]
    results = post(server, [f"#{n}#" for n in range(1000)]).json()["results"]
    nouls = [result["answers"]["refund"]["noul"] for result in results]
    assert nouls == sorted(set(nouls), reverse=True)
    assert len(nouls) == 1000


def test_numbers_reach_the_model_as_written(server):
    body = b'{"states": [{"price": 1.10}], "questions": {"q": {"type": "noul"}}}'
    assert server.http.post(PATH, content=body).status_code == 200
    assert '"price": 1.10' in server.engine.prompts[0]


@pytest.mark.parametrize(
    "bad", ["null", "5", "NaN", '"\\ud83d"', '{"a": 1, "a": 2}', "[" * 40 + "]" * 40, "[1e999]"]
)
def test_a_malformed_state_fails_alone(server, bad):
    body = f'{{"states": ["a", {bad}, "b"], "questions": {json.dumps(REFUND)}}}'
    assert codes(server.http.post(PATH, content=body)) == [None, "INVALID_REQUEST", None]


def test_an_oversized_state_fails_alone_without_being_parsed(server, monkeypatch):
    parsed, parse = [], strict_json.parse_object
    monkeypatch.setattr(
        strict_json, "parse_object", lambda it, **k: parsed.append(len(it)) or parse(it, **k)
    )
    big, spaced = json.dumps([{}] * 400_000), "[" + " " * (2 << 20) + '"NaN"]'
    states = f'NaN, {big}, "\\ud83d", {spaced},{big}'
    body = f'{{"questions": {json.dumps(REFUND)}, "states": [{states}]}}'
    invalid, large = "INVALID_REQUEST", "PAYLOAD_TOO_LARGE"
    assert codes(server.http.post(PATH, content=body)) == [invalid, large, invalid, None, large]
    assert max(parsed) < len(spaced) + 1000
    assert '["NaN"]' in server.engine.prompts[0]


def test_only_answered_states_are_charged_and_a_replay_is_free(start_fake, tmp_path):
    owner = Owner(tmp_path / "data")
    headers = {**bearer(owner.key(credits=100)), "idempotency-key": "one"}
    server = start_fake({"request.max_text_bytes": 50_000})
    states = ["a", "x" * 17_000, None, "y" * 60_000, "b"]
    first, again = (post(server, states, QUESTIONS, headers) for _ in range(2))
    assert codes(first) == [None, *["INVALID_REQUEST"] * 2, "PAYLOAD_TOO_LARGE", None]
    assert [it.headers["x-system-one-credits"] for it in (first, again)] == ["6", "0"]
    assert (again.content, owner.balance()) == (first.content, 94)
    refusal(post(server, ["a"] * 32, QUESTIONS, bearer(owner.key())), 402)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"states": []}, "states: give an array of 1 to 1000"),
        ({"states": {"a": "b"}}, "states: give an array"),
        ({"states": ["a"] * 1001}, "send at most 1000"),
        ({"states": ["a"], "state": "a"}, "did you mean `states`"),
        ({"states": ["a"], "images": []}, "images: this route takes"),
        ({"states": ["a"], "questions": {"q": {"type": "box"}}}, "questions.q.type"),
        (
            {"states": ["a"] * 300, "questions": {str(n): {"type": "noul"} for n in range(1000)}},
            "with 2,000 options send at most 250",
        ),
    ],
)
def test_a_bad_request_is_refused_whole(server, body, message):
    assert message in refusal(server.http.post(PATH, json={"questions": REFUND, **body}), 400)
    assert server.engine.calls == []


def test_questions_that_fit_no_state_fail_the_request(server):
    questions = {"q": {"type": "noul", "instructions": "x" * 17_000}}
    assert refusal(post(server, ["a", "b"], questions), 400).startswith("questions.q")


def test_the_states_do_not_overload_their_own_queue(start_fake):
    server = start_fake({"backend.max_queued_tokens": 500})
    server.engine.seconds = 0.001
    assert codes(post(server, ["Refund me."] * 40)) == [None] * 40


def test_at_the_deadline_the_answered_states_are_returned(server):
    async def score(prefix, requests, context, score=server.engine.score):
        if "stall" in server.engine.chat.decode(prefix.tokens):
            await asyncio.Event().wait()
        return await score(prefix, requests, context)

    server.engine.score = score
    reply = post(server, ["a", "stall"], headers={"x-timeout-ms": "1000"})
    assert codes(reply) == [None, "REQUEST_TIMEOUT"]


def test_1024_questions_go_in_groups_that_share_the_state(server):
    questions = {str(n): {"type": "noul", "instructions": f"Tag {n}?"} for n in range(1024)}
    answers = server.post({"state": "a", "questions": questions}).json()["answers"]
    assert [call["score"] for call in server.engine.calls] == [512, 512]
    assert list(answers) == list(questions)
    alone = server.post({"state": "a", "questions": {"700": questions["700"]}}).json()
    assert alone["answers"]["700"] == answers["700"]
