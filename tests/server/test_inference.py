"""Overload, time limits, and clients that vanish."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from systemone.engines.scheduling.throughput import ThroughputEstimate
from systemone.inputs.images import to_pixels
from tests.pictures import drawing, inline
from tests.servers import TICKET, wait_until


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def code(reply):
    return reply.json()["error"]["code"]


def sized(tokens, **members):
    return {"state": "x" * tokens, "questions": {"q": {"type": "noul"}}, **members}


def scheduler(server):
    return server.service.models[0].scorer.scheduler


def test_past_the_queued_tokens_the_excess_is_refused_while_the_engine_is_busy(start_fake, pool):
    server = start_fake({"backend.max_queued_tokens": 3000})
    server.engine.paused = True
    huge = pool.submit(server.post, sized(2000))
    wait_until(lambda: server.engine.running)
    refused = server.post(sized(2000))
    assert (refused.status_code, code(refused)) == (503, "OVERLOADED")
    assert refused.headers["retry-after"] == "1"
    small = pool.submit(server.post, sized(10))
    wait_until(lambda: server.engine.running == 2)
    server.engine.paused = False
    assert huge.result().status_code == small.result().status_code == 200
    assert scheduler(server).tokens.used == 0


@pytest.mark.parametrize(("seconds_each", "admitted"), [(1, 2), (20, 1)])
def test_a_slow_engine_admits_only_what_it_can_answer_in_time(server, pool, seconds_each, admitted):
    scheduler(server).throughput = ThroughputEstimate(itertools.count(step=seconds_each).__next__)
    assert server.post(sized(500)).status_code == 200
    server.engine.paused = True
    replies = [pool.submit(server.post, sized(500)) for _ in range(2)]
    wait_until(lambda: server.engine.running + sum(reply.done() for reply in replies) == 2)
    server.engine.paused = False
    assert [reply.result().status_code for reply in replies].count(200) == admitted


def test_pixels_count_until_decoding_ends_even_after_a_timeout(start_fake, monkeypatch):
    server = start_fake({"multimodal.max_queued_pixels": 10_000})
    decoding, may_end = threading.Event(), threading.Event()

    def slowly(file, scale):
        decoding.set()
        may_end.wait(60)
        return to_pixels(file)

    monkeypatch.setattr("systemone.engines.scheduling.scheduler.to_pixels", slowly)
    monkeypatch.setattr(server.service.workers._queue, "slots", 2)
    request = TICKET | {"images": [inline(drawing())]}
    while not decoding.is_set():
        assert code(server.post(request, x_timeout_ms="300")) == "REQUEST_TIMEOUT"
    assert "decoded pixels" in server.post(request).json()["error"]["message"]
    may_end.set()
    wait_until(lambda: scheduler(server).pixels.used == 0)
    assert server.post(request).status_code == 200
    assert len(server.engine.images) == 1


def test_priority_decides_who_goes_next(start_fake, pool):
    server = start_fake({"backend.max_concurrency": 1})
    server.engine.paused = True
    replies = []
    for priority in (0, 7, -3):
        taken = scheduler(server).tokens.used
        replies.append(pool.submit(server.post, sized(10, priority=priority)))
        wait_until(lambda before=taken: scheduler(server).tokens.used > before)
    server.engine.paused = False
    assert [reply.result().status_code for reply in replies] == [200] * 3
    assert [call["priority"] for call in server.engine.calls] == [0, -3, 7]


def test_a_request_larger_than_the_concurrency_goes_in_groups(start_fake, server):
    narrow = start_fake({"backend.max_concurrency": 2})
    assert narrow.post().json()["answers"] == server.post().json()["answers"]
    assert [call["score"] for call in narrow.engine.calls] == [2, 1]


@pytest.mark.parametrize(
    ("settings", "headers", "expected"),
    [
        ({"backend.timeout_seconds": 0.2}, {}, "BACKEND_TIMEOUT"),
        ({"request.total_timeout_seconds": 0.2}, {"x_timeout_ms": "9e9"}, "REQUEST_TIMEOUT"),
        ({}, {"x_timeout_ms": "200"}, "REQUEST_TIMEOUT"),
    ],
)
def test_a_time_limit_ends_the_request_and_its_work(start_fake, settings, headers, expected):
    server = start_fake(settings)
    server.engine.paused = True
    reply = server.post(**headers)
    assert (reply.status_code, code(reply)) == (504, expected)
    assert server.engine.running == scheduler(server).tokens.used == 0


@pytest.mark.parametrize("value", ["soon", "0", "-1", "nan"])
def test_a_wrong_timeout_header_is_named(server, value):
    assert server.post(x_timeout_ms=value).json()["error"]["detail"]["place"] == "X-Timeout-Ms"


@pytest.mark.parametrize("padding", [0, 70_000])  # uvicorn stops reading after 64 KiB
def test_a_client_that_hangs_up_and_retries_does_not_stack_work(server, padding):
    server.engine.paused = True
    for attempt in (1, 2, 3):
        with server.send_raw(json.dumps(TICKET).encode() + b" " * padding):
            wait_until(lambda: server.engine.running == 1)
        wait_until(lambda count=attempt: server.engine.aborted == count)
    wait_until(lambda: scheduler(server).tokens.used == 0)
