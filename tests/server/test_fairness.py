"""Whatever one account sends, another's requests are admitted and go next."""

import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import structs

from systemone.engines.base import Capacity
from systemone.protocol.context import RequestContext
from systemone.server import shedding
from systemone.service.accounts import usage
from tests.fakes import FakeEngine
from tests.pictures import drawing, inline
from tests.server.console.test_endpoints import call
from tests.server.envelope import refusal
from tests.server.test_inference import code, scheduler, sized
from tests.servers import wait_until
from tests.service.accounts.owner import Owner, bearer

LIGHT = {"state": "light", "questions": {"q": {"type": "noul"}}}


@pytest.fixture
def keys(tmp_path):
    owner = Owner(tmp_path / "data")
    return owner.key("heavy"), owner.key("light")


@pytest.fixture
def heavy(keys):
    return bearer(keys[0])


@pytest.fixture
def light(keys):
    return bearer(keys[1])


@pytest.fixture
def pool():
    with ThreadPoolExecutor(32) as pool:
        yield pool


def one_at_a_time(chat, seconds=0):
    """Like the transformers engine on a CPU."""
    engine = FakeEngine(chat)
    engine.info = structs.replace(engine.info, capacity=Capacity(64, 1, 24_000))
    engine.seconds = seconds
    return engine


def waiting(queue):
    return sum(len(account.waiting) for account in list(queue._accounts.values()))


def test_requests_that_time_out_do_not_shut_another_account_out(start_fake, heavy, light, pool):
    server = start_fake({"backend.max_queued_tokens": 3000}, make_engine=one_at_a_time)
    server.engine.paused = True
    for _ in range(3):
        assert code(server.post(sized(4000), **heavy, x_timeout_ms="20")) == "REQUEST_TIMEOUT"
    large = pool.submit(server.post, sized(4000), **heavy)
    wait_until(lambda: server.engine.running)
    small = pool.submit(server.post, LIGHT, **light)
    wait_until(lambda: small.done() or waiting(scheduler(server).queue))
    server.engine.paused = False
    assert large.result().status_code == small.result().status_code == 200


def test_a_light_account_goes_before_anothers_backlog(start_fake, heavy, light, pool):
    server = start_fake({"backend.max_queued_tokens": 1500}, make_engine=one_at_a_time)
    server.engine.paused, queue = True, scheduler(server).queue
    backlog = [pool.submit(server.post, sized(1, priority=-100), **heavy) for _ in range(20)]
    wait_until(lambda: waiting(queue) + sum(it.done() for it in backlog) == 19)
    queued = waiting(queue)
    small = pool.submit(server.post, LIGHT, **light)
    wait_until(lambda: small.done() or waiting(queue) > queued)
    server.engine.paused = False
    assert small.result().status_code == 200
    assert {it.result().status_code for it in backlog} == {200, 503}
    assert queued > 2
    assert "light" in server.engine.prompts[1]


def test_an_account_with_a_full_queue_is_refused_unread_until_it_has_room(
    start_fake, heavy, light, pool, monkeypatch
):
    monkeypatch.setattr(shedding, "MIN_LIMIT", 1)
    monkeypatch.setattr(shedding, "REPEAT_SECONDS", 600)
    server = start_fake({"backend.max_queued_tokens": 1500}, make_engine=one_at_a_time)
    server.engine.paused = True
    first = pool.submit(server.post, sized(1000), **heavy)
    wait_until(lambda: server.engine.running)
    assert code(server.post(sized(1000), **heavy)) == "OVERLOADED"

    by_app, repeated = (server.post(b"no JSON" * 9999, **heavy, x_request_id='"') for _ in "ab")
    assert "(1 requests)" in refusal(by_app, 503)
    assert repeated.content == by_app.content
    # Only uvicorn adds a date.
    assert {**repeated.headers, "date": by_app.headers["date"]} == by_app.headers
    assert "date" not in repeated.headers
    assert 'code="OVERLOADED",route="/v1/systemone"} 3' in server.http.get("/metrics").text
    assert [server.post(b"no JSON", **it).status_code for it in (light, {})] == [400, 401]
    server.engine.paused = False
    assert first.result().status_code == server.post(LIGHT, **heavy).status_code == 200


def test_text_far_too_long_is_refused_before_most_of_it_is_tokenised(server, pool, monkeypatch):
    encode, characters = server.engine.chat.encode, []

    def counting(texts):
        characters.extend(map(len, texts))
        return encode(texts)

    monkeypatch.setattr(server.engine.chat, "encode", counting)
    digits = sized(0, state="1234567890" * 100_000)
    for reply in pool.map(server.post, [digits] * 16):
        assert "state: the prompt has about" in refusal(reply, 400)
    assert sum(characters) < 16 * 2 * server.engine.info.context_tokens


def test_a_first_request_that_times_out_does_not_close_the_queue(start_fake, pool):
    server = start_fake(make_engine=one_at_a_time)
    server.engine.paused = True
    assert code(server.post(sized(4000), x_timeout_ms="100")) == "REQUEST_TIMEOUT"
    burst = [pool.submit(server.post, LIGHT) for _ in range(30)]
    wait_until(lambda: waiting(scheduler(server).queue) + sum(it.done() for it in burst) == 29)
    server.engine.paused = False
    assert {it.result().status_code for it in burst} == {200}


def test_a_cold_server_admits_only_what_its_warm_up_says_it_can_answer(start_fake, pool):
    # The warm-up's 300 tokens take 0.3 s or more, so 30 s hold fewer than 8 of these.
    settings = {"backend.max_queued_tokens": 10**6}
    server = start_fake(settings, make_engine=lambda chat: one_at_a_time(chat, seconds=0.3))
    server.engine.paused, server.engine.seconds = True, 0
    burst = [pool.submit(server.post, sized(4000)) for _ in range(20)]
    wait_until(lambda: waiting(scheduler(server).queue) + sum(it.done() for it in burst) == 19)
    server.engine.paused = False
    statuses = [it.result().status_code for it in burst]
    assert set(statuses) == {200, 503}
    assert statuses.count(200) < 8


def test_stalled_uploads_fill_only_their_own_accounts_share(start_fake, heavy, light):
    server = start_fake({"server.max_buffered_bytes": 100_000})
    head = "POST /v1/systemone HTTP/1.1\r\nContent-Length: 90000\r\nAuthorization: %s\r\n\r\n"
    with socket.create_connection(server.address) as connection:
        connection.sendall((head % heavy["authorization"]).encode() + b" " * 80_000)
        wait_until(lambda: server.post(sized(10_000), **heavy).status_code == 503)
        assert server.post(sized(10_000), **light).status_code == 200


PADDED = json.dumps(LIGHT).encode().ljust(100_000)
WORKER_JOBS = {
    "parsing": (PADDED, {}),
    "inflating": (gzip.compress(PADDED), {"content_encoding": "gzip"}),
    "tokenising": (sized(9_000), {}),
    "images": (LIGHT | {"images": [inline(drawing())]}, {}),
}


@pytest.mark.parametrize("job", WORKER_JOBS)
def test_accounts_take_turns_on_the_worker_threads(start_fake, heavy, light, pool, job):
    server, (body, headers), may_end = start_fake(), WORKER_JOBS[job], threading.Event()
    workers, started = server.service.workers, []
    workers._queue.slots = 1

    def recording(start, cost, context, run=workers.run_elsewhere):
        return run(lambda: started.append(context.request_id) or start(), cost, context)

    blocker = workers.run(lambda: may_end.wait(60), 1, RequestContext())
    server.loop.call_soon_threadsafe(server.loop.create_task, blocker)
    wait_until(lambda: workers._queue.running)
    workers.run_elsewhere = recording
    replies = [pool.submit(server.post, body, **heavy, **headers) for _ in range(5)]
    wait_until(lambda: waiting(workers._queue) == 5)
    assert server.post(LIGHT, **light).status_code == 200  # it needs no thread
    replies.append(pool.submit(server.post, body, **light, **headers, x_request_id="light"))
    wait_until(lambda: waiting(workers._queue) == 6)
    may_end.set()
    assert {reply.result().status_code for reply in replies} == {200}
    assert started.index("light") == 1


def test_slow_console_queries_hold_up_no_decision(start_fake, keys, light, pool, monkeypatch):
    server, may_end, ended = start_fake(), threading.Event(), []

    def slow(connection, since, account):
        ended.append(may_end.wait(60))
        return []

    monkeypatch.setattr(usage, "by_day", slow)
    call(server, "POST", "session", json={"key": keys[0]})
    queries = [pool.submit(call, server, "GET", "usage") for _ in range(30)]
    queue = server.app.accounts._query_pool._queue
    wait_until(lambda: waiting(queue) + queue.running == 30)
    assert server.post(PADDED, **light).status_code == 200
    assert not ended
    may_end.set()
    assert {query.result().status_code for query in queries} == {200}
