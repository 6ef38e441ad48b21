"""Credits, over HTTP."""

import contextlib
import gzip
import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from systemone.protocol.errors import SystemOneError
from tests.server.envelope import refusal
from tests.servers import TICKET, wait_until
from tests.service.accounts.owner import bearer
from tests.service.accounts.test_auth import DECISION

CATALOG = """
models:
  - {name: cheap, source: {hub: fake/fake}, tasks: [decide]}
  - {name: dear, source: {hub: fake/fake}, pricing: {credits_per_block: 5, bytes_per_block: 1000}}
"""


def charge(reply):
    return int(reply.headers["x-system-one-credits"])


def test_the_price_is_questions_times_blocks_of_the_inflated_body(owner, start_fake):
    key, server = bearer(owner.key(credits=100)), start_fake()
    body = json.dumps(TICKET).encode()
    replies = [
        server.post(body.ljust(65_536), **key),
        server.post(gzip.compress(body.ljust(65_537)), content_encoding="gzip", **key),
        server.http.post("/v1/decisions", json=DECISION, headers=key),
    ]
    assert list(map(charge, replies)) == [3, 6, 1]
    assert "credits" not in replies[0].text
    assert owner.balance() == 90


def test_the_price_is_that_of_the_model_that_answers(owner, start_fake, tmp_path):
    (catalog := tmp_path / "models.yaml").write_text(CATALOG)
    key = bearer(owner.key(credits=0))
    server = start_fake({"catalog": str(catalog), "model": ["cheap", "dear"]})

    def price(body):
        return server.post(body, **key).json()["error"]["detail"]["required"]

    assert price(TICKET) == 3
    assert price({**TICKET, "model": "dear", "state": "a" * 1000}) == 3 * 2 * 5
    assert price({"state": "", "fields": {"a": {"type": "text"}, "b": {"type": "date"}}}) == 2 * 5


def test_what_is_not_answered_costs_nothing(owner, start_fake):
    key, server = bearer(owner.key(credits=3)), start_fake()
    replies = [
        server.post({"state": ""}, **key),
        server.post({**TICKET, "images": ["AAAA"]}, **key),
        server.post({**TICKET, "state": "a" * 20_000}, **key),
    ]
    server.engine.paused = True
    replies.append(server.post(**key, x_timeout_ms="20"))
    server.engine.paused = False
    for fault in (ValueError("a bug"), SystemOneError("BACKEND_PROTOCOL_ERROR", "NaN")):
        server.engine.logprobs = Mock(side_effect=fault)
        replies.append(server.post(**key))
    wait_until(server.ready)  # an engine that fails on every request is replaced
    assert [reply.status_code for reply in replies] == [400, 400, 400, 504, 500, 502]
    assert set(map(charge, replies)) == {0}
    assert charge(server.post(**key)) == 3
    assert "costs 3 and the account has 0" in refusal(server.post(**key), 402)


def test_a_reservation_is_held_while_it_runs_and_returned_at_a_hang_up(owner, start_fake):
    key, server = owner.key(credits=5), start_fake()
    server.engine.paused = True
    body = json.dumps(TICKET)
    with socket.create_connection(server.address) as connection:
        head = f"POST /v1/systemone HTTP/1.1\r\nAuthorization: Bearer {key}\r\n"
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: server.engine.running)
        assert "has 2 to spend" in refusal(server.post(**bearer(key)), 402)
    wait_until(lambda: server.engine.aborted)
    server.engine.paused = False
    wait_until(lambda: server.post(**bearer(key)).status_code == 200)
    assert owner.balance() == 2


@pytest.mark.parametrize("count", [1, 2], ids=["one server", "two servers"])
@pytest.mark.usefixtures("either_database")
def test_racing_requests_spend_the_balance_exactly(owner, start_fake, count):
    key = bearer(owner.key(credits=32))
    servers = [start_fake() for _ in range(count)]
    for server in servers:
        server.engine.seconds = 0.02
    with ThreadPoolExecutor(20) as clients:
        replies = list(clients.map(lambda n: servers[n % count].post(**key), range(40)))
    assert sorted(reply.status_code for reply in replies) == [200] * 10 + [402] * 30
    assert sum(map(charge, replies)) == 30
    assert owner.balance() == 2


def test_no_answer_is_sent_before_its_charge_and_nothing_else_waits_for_it(owner, start_fake):
    key, server = bearer(owner.key(credits=3)), start_fake()
    with ThreadPoolExecutor(1) as client, contextlib.closing(sqlite3.connect(owner.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        asked = client.submit(server.post, **key)
        wait_until(lambda: len(server.engine.prompts) == 3)
        refusal(server.post(**bearer("wrong")), 401)
        assert server.ready()
        assert not asked.done()
        other.rollback()
        assert charge(asked.result()) == 3


def test_a_balance_lowered_meanwhile_withholds_the_answer(owner, start_fake):
    key, server = bearer(owner.key(credits=3)), start_fake()
    server.engine.paused = True
    with ThreadPoolExecutor(1) as client:
        asked = client.submit(server.post, **key)
        wait_until(lambda: server.engine.running)
        owner.run("accounts", "set", "acme", "--credits", 2)
        server.engine.paused = False
        refusal(asked.result(), 402)
    assert owner.balance() == 2
