"""Idempotency-Key, over HTTP."""

import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.pictures import drawing, saved
from tests.server.envelope import refusal
from tests.servers import TICKET, wait_until
from tests.service.accounts.owner import bearer
from tests.service.accounts.test_auth import DECISION


@pytest.fixture(params=["keys on", "keys off"])
def headers(request, owner):
    key = bearer(owner.key(credits=300)) if request.param == "keys on" else {}
    return {**key, "idempotency-key": "order-7:a.b_c"}


def replayed(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers.get("x-idempotency-replayed") == "true"


@pytest.mark.usefixtures("either_database")
def test_a_repeat_gets_the_first_reply_from_any_server(headers, start_fake):
    server, other = start_fake(), start_fake()
    first = server.post(**headers)
    assert not replayed(first)
    for each in (server, other):
        again = each.post(json.dumps(TICKET, indent=4), **headers, x_request_id="second")
        assert replayed(again)
        assert again.content == first.content
        for name in ("x-request-id", "x-typesafe-request-id"):
            assert again.headers[name] == first.headers[name]
        free = "0" if "authorization" in headers else None
        assert again.headers.get("x-system-one-credits") == free
    assert len(server.engine.calls + other.engine.calls) == 1


def test_a_stored_reply_cannot_be_read_without_its_request(headers, start_fake, tmp_path):
    server = start_fake({"feedback.record": False})
    assert b"shipping" in server.post(**headers).content
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("*.db*"))
    assert (b"order-7" in stored, b"shipping" in stored) == (True, False)


def test_another_request_or_route_is_a_conflict(headers, start_fake):
    server = start_fake()
    server.post(**headers)
    turned = dict(reversed(TICKET["questions"].items()))
    for change in ({"state": "other"}, {"questions": turned}, {"temperature": 2}):
        assert "Idempotency-Key" in refusal(server.post({**TICKET, **change}, **headers), 409)
    refusal(server.http.post("/v1/decisions", json=DECISION, headers=headers), 409)


def test_a_multipart_body_is_compared_by_what_it_holds(server):
    request = {**TICKET, "assets": {"<photo>": {"type": "image", "part": "asset-0"}}}

    def post(colour):  # each has a boundary of its own
        files = {"request": (None, json.dumps(request)), "asset-0": saved(drawing(colour))}
        return server.http.post("/v1/systemone", files=files, headers={"idempotency-key": "a"})

    assert [replayed(post("red")), replayed(post("red"))] == [False, True]
    refusal(post("blue"), 409)


def test_repeats_wait_for_the_first_which_outlives_its_caller(headers, start_fake):
    server = start_fake()
    server.engine.paused = True
    with pytest.raises(httpx2.ReadTimeout):
        server.http.post("/v1/systemone", json=TICKET, headers=headers, timeout=0.2)
    wait_until(lambda: server.engine.running)
    with ThreadPoolExecutor(4) as clients:
        repeats = [clients.submit(server.post, **headers) for _ in range(4)]
        assert "still running" in refusal(server.post(**headers, x_timeout_ms="50"), 504)
        refusal(server.post({**TICKET, "state": "other"}, **headers), 409)
        server.engine.paused = False
    assert all(replayed(repeat.result()) for repeat in repeats)
    assert (len(server.engine.calls), server.engine.aborted) == (1, 0)


def test_a_failure_is_not_stored(headers, start_fake):
    server = start_fake()
    server.engine.paused = True
    refusal(server.post(**headers, x_timeout_ms="20"), 504)
    server.engine.paused = False
    assert not replayed(server.post(**headers))


def test_a_replay_needs_a_live_key_of_the_same_account_and_no_credits(owner, start_fake):
    first, second, other = owner.key(credits=3), owner.key(), owner.key("other")
    server = start_fake()

    def post(key):
        return server.post(**bearer(key), idempotency_key="a")

    assert [replayed(post(key)) for key in (first, second, other)] == [False, True, False]
    owner.run("keys", "revoke", first)
    wait_until(lambda: post(first).status_code == 401)


@pytest.mark.usefixtures("either_database")
def test_two_servers_that_race_charge_once_and_agree(owner, start_fake):
    key, servers = bearer(owner.key(credits=30)), [start_fake(), start_fake()]
    with ThreadPoolExecutor(2) as clients:
        for server in servers:
            server.engine.paused = True
        asked = [clients.submit(server.post, **key, idempotency_key="a") for server in servers]
        wait_until(lambda: all(server.engine.running for server in servers))
        for server in servers:
            server.engine.paused = False
    assert sorted(replayed(each.result()) for each in asked) == [False, True]
    assert asked[0].result().content == asked[1].result().content
    assert owner.balance() == 27


def test_a_reply_pushed_out_of_the_store_runs_again_unpaid(owner, start_fake):
    key, server = bearer(owner.key(credits=6)), start_fake({"accounts.max_replay_bytes": 2000})
    replies = [server.post(**key, idempotency_key=name) for name in "abba"]
    assert list(map(replayed, replies)) == [False, False, True, False]
    assert [reply.headers["x-system-one-credits"] for reply in replies] == ["3", "3", "0", "0"]


@pytest.mark.parametrize("options", [20, 100, 255], ids=["small", "large", "past the limit"])
def test_one_accounts_replies_do_not_evict_anothers(owner, start_fake, options):
    light, heavy = bearer(owner.key("light")), bearer(owner.key("heavy"))
    server = start_fake({"accounts.max_replay_bytes": 7000})
    question = {"type": "choice", "criteria": dict.fromkeys(map(str, range(options)))}
    large = {"state": "", "questions": {"q": question}}
    assert not any(replayed(server.post(**light, idempotency_key=name)) for name in "ab")
    assert not any(replayed(server.post(large, **heavy, idempotency_key=key)) for key in "abcdef")
    assert all(replayed(server.post(**light, idempotency_key=name)) for name in "ab")
    assert not replayed(server.post(large, **heavy, idempotency_key="a"))
    assert owner.sql("SELECT sum(size) <= 7000 FROM receipts") == [(1,)]


@pytest.mark.parametrize("key", ["", "-a", "a b", "a" * 129, b"\xe9"])
def test_a_malformed_key_is_refused(server, key):
    assert "Idempotency-Key: must be" in refusal(server.post(idempotency_key=key), 400)


def test_without_keys_replays_need_no_writable_folder(start_fake, tmp_path):
    (tmp_path / "file").touch()
    server = start_fake({"data_dir": str(tmp_path / "file/data")})
    assert [replayed(server.post(idempotency_key="a" * 128)) for _ in range(2)] == [False, True]


def test_an_earlier_servers_replies_expire_with_no_request(start_fake, tmp_path):
    earlier = start_fake()
    assert not replayed(earlier.post(idempotency_key="a"))
    earlier.close()
    with contextlib.closing(sqlite3.connect(tmp_path / "data/keyless-replays.db")) as stored:
        assert stored.execute("UPDATE receipts SET time = time - 90000").rowcount == 1
        stored.commit()
        start_fake()
        wait_until(lambda: not stored.execute("SELECT * FROM receipts").fetchall())
