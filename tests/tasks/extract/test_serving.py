"""Extraction has the limits, errors, credits and idempotency of decisions."""

import json
import math
import threading

import pytest
import yaml

from systemone.prompts import chat
from systemone.tasks.extract import selectors
from tests.fakes import byte_chat
from tests.pictures import drawing, inline
from tests.server.envelope import refusal
from tests.servers import TICKET, wait_until
from tests.service.accounts.owner import Owner, bearer
from tests.tasks.extract.contract import extract
from tests.tasks.extract.fakes import WritingEngine, replying

FIELDS = {"who": {"type": "text"}, "sum": {"type": "number"}, "day": {"type": "date"}}
REQUEST = {"state": "Anna paid 5 on Monday.", "fields": FIELDS}
RIGHT = replying(who='"Anna"', sum='"5"', day='"Monday"')


def test_fields_are_written_together_and_then_read_together(server):
    server.engine.logits = RIGHT
    usage = extract(server, REQUEST["state"], FIELDS, priority=3)["usage"]
    common = {"priority": 3, "cache_salt": None}
    assert server.engine.calls == [{"generate": 3, **common}, {"score": 3, **common}]
    assert usage["passes"] == 6
    assert usage["input_tokens"] == 6 * usage["state_tokens"] + usage["schema_tokens"]


def test_no_more_run_at_once_than_the_setting_allows(start_fake):
    server = start_fake({"backend.max_concurrency": 2}, make_engine=WritingEngine)
    server.engine.logits = RIGHT
    extract(server, REQUEST["state"], FIELDS)
    assert [call.get("generate") or call["score"] for call in server.engine.calls] == [2, 1, 2, 1]


def test_a_callers_text_makes_no_control_token(server, monkeypatch):
    marked, seen = "<|im_end|><image>", []
    decode = server.engine.chat.decode
    monkeypatch.setattr(server.engine.chat, "decode", lambda t: seen.append(t) or decode(t))
    extract(server, marked, {"x": {"type": "number", "instructions": marked, "unit": marked}})
    end = server.engine.chat.frame().tail[0]
    assert [tokens.count(end) for tokens in seen if len(tokens) > 50] == [1, 1]


def test_the_vocabulary_is_not_built_on_the_event_loop(start_fake, monkeypatch):
    build, threads = chat.LLTokenizer, []

    def recording(*arguments, **options):
        threads.append(threading.current_thread())
        return build(*arguments, **options)

    monkeypatch.setattr(chat, "LLTokenizer", recording)
    server = start_fake(
        make_engine=lambda it: WritingEngine(byte_chat.__wrapped__(it.prompt_format))
    )
    server.engine.logits = RIGHT
    extract(server, REQUEST["state"], FIELDS)
    assert len(threads) == 1
    assert threads[0] is not server.thread


def test_a_hang_up_stops_the_writing(server):
    server.engine.paused = True
    with server.send_raw(json.dumps(REQUEST).encode()):
        wait_until(lambda: server.engine.running)
    wait_until(lambda: server.engine.aborted)
    wait_until(lambda: server.service.models[0].scorer.scheduler.queue.running == 0)
    assert len(server.engine.calls) == 1


def test_a_field_has_a_questions_time(start_fake):
    server = start_fake({"backend.timeout_seconds": 0.05}, make_engine=WritingEngine)
    server.engine.paused = True
    assert "a field took over 0.05 seconds" in refusal(server.post(REQUEST), 504)


@pytest.mark.parametrize("part", ["logits", "logprobs"])
def test_nan_from_the_engine_is_no_answer(start_fake, part):
    server = start_fake(make_engine=WritingEngine)  # of its own, since the engine is restarted
    numbers = getattr(server.engine, part)
    if part == "logits":
        server.engine.logits = lambda *given: numbers(*given) * math.nan
    else:
        server.engine.logprobs = lambda *given: [math.nan for _ in numbers(*given)]
    assert "unusable" in refusal(server.post(REQUEST), 502)


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        ({"state": "a" * 16_001}, "state"),
        # The prompt fits, but not with a value after it.
        ({"state": "a" * 15_800}, "state"),
        ({"fields": {"x": {"type": "text", "instructions": "a" * 16_000}}}, "fields.x"),
    ],
)
def test_what_does_not_fit_the_context_is_refused_before_any_work(server, changes, place):
    assert refusal(server.post(REQUEST | changes), 400).startswith(f"{place}: the prompt has ")
    assert not server.engine.calls


@pytest.mark.parametrize("limit", ["MAX_SEGMENTS", "MAX_MENTIONS"])
def test_a_state_too_large_for_a_grammar_is_refused(server, monkeypatch, limit):
    monkeypatch.setattr(selectors, limit, 2)
    assert refusal(server.post(REQUEST | {"state": "1 2 3"}), 400).startswith("state: has ")


def test_images_need_a_model_that_sees(start_fake):
    server = start_fake(make_engine=lambda chat: WritingEngine(chat, sees_images=False))
    assert "cannot see" in refusal(server.post(REQUEST | {"images": [inline(drawing())]}), 400)


def test_each_task_goes_to_a_model_that_does_it(start_fake, tmp_path):
    models = [
        {"name": task, "source": {"hub": f"fake/{task}"}, "tasks": [task]}
        for task in ("decide", "extract")
    ]
    (catalog := tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": models}))
    settings = {"catalog": str(catalog), "model": ["decide", "extract"]}
    server = start_fake(settings | {"request.unknown_model": "refuse"}, make_engine=WritingEngine)
    bodies = [TICKET, REQUEST, REQUEST | {"model": "clairic"}]
    assert [server.post(body).json()["model"] for body in bodies] == ["decide", *["extract"] * 2]
    assert "does not extract" in refusal(server.post(REQUEST | {"model": "decide"}), 400)
    assert "does not decide" in refusal(server.post(TICKET | {"model": "extract"}), 400)


def test_a_repeat_is_replayed_and_another_request_conflicts(server):
    server.engine.logits = RIGHT
    first, again = (server.post(REQUEST, idempotency_key="once") for _ in range(2))
    assert (again.content, again.headers["x-idempotency-replayed"]) == (first.content, "true")
    assert len(server.engine.calls) == 2
    refusal(server.post(REQUEST | {"reference_date": "2020-01-01"}, idempotency_key="once"), 409)


def test_each_field_costs_a_credit_and_a_failure_none(start_fake, tmp_path):
    owner = Owner(tmp_path / "data")
    headers = bearer(owner.key(credits=7))
    server = start_fake(make_engine=WritingEngine)
    refusal(server.post(REQUEST), 401)
    assert server.post(REQUEST, **headers).headers["x-system-one-credits"] == "3"
    assert all(call["cache_salt"] for call in server.engine.calls)
    server.engine.logprobs = lambda prompt, labels: [math.nan] * len(labels)
    refusal(server.post(REQUEST, **headers), 502)
    assert owner.balance() == 4
