"""Keys and rate limits, over HTTP."""

import logging
import time

import pytest

from systemone.protocol.errors import SetupError
from systemone.service.storage.tables import ACCOUNTS
from tests.server.envelope import refusal
from tests.servers import TICKET, wait_until
from tests.service.accounts.owner import bearer

DECISION = {"input": "It rains.", "questions": [{"type": "predicate", "instructions": "Wet?"}]}


def test_without_keys_a_server_is_open_and_makes_no_accounts(owner, server):
    reply = server.post(**bearer("anything"))
    assert reply.status_code == 200
    assert not [name for name in reply.headers if "credits" in name or "ratelimit" in name]
    assert "x-ratelimit-limit" not in server.http.get("/v1/models").headers
    assert not owner.path.exists()
    owner.run("accounts", "set", "acme", "--credits", 0)
    assert server.post().status_code == 200


def test_keys_come_on_in_a_running_server_and_stay_on(owner, server, start_fake):
    key = owner.key()
    wait_until(lambda: server.post().status_code == 401)
    assert server.post(**bearer(key)).status_code == 200
    assert server.post(**bearer(owner.key("at once"))).status_code == 200
    for each in owner.listing("keys", "list"):
        owner.run("keys", "revoke", each["id"])
    wait_until(lambda: server.post(**bearer(key)).status_code == 401)
    assert start_fake().post().status_code == 401


def test_only_a_whole_live_key_gets_in(owner, start_fake):
    key, server = owner.key(), start_fake()
    assert server.post(authorization=f"bearer  {key}").status_code == 200
    for header in ("", key, f"Basic {key}", "Bearer", f"Bearer {key[:-1]}", b"Bearer \xff"):
        reply = server.post(b"not even JSON", authorization=header)
        assert key[:-1] not in refusal(reply, 401)
        assert reply.headers["www-authenticate"] == "Bearer"
    refusal(server.http.post("/v1/decisions", json=DECISION), 401)
    for path in ("/", "/v1/models", "/healthz", "/readyz", "/metrics", "/openapi.json"):
        assert server.http.get(path, headers=bearer("wrong")).status_code == 200


def test_an_account_s_keys_and_routes_share_one_rate(owner, start_fake):
    first, second, other = owner.key(rate=2), owner.key(), owner.key("other")
    server, began = start_fake(), time.time()
    replies = [
        server.post(**bearer(first)),
        server.http.post("/v1/decisions", json=DECISION, headers=bearer(second)),
        server.post(**bearer(first)),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert [reply.headers["x-ratelimit-remaining"] for reply in replies] == ["1", "0", "0"]
    refused = replies[2].headers
    assert (refused["x-ratelimit-limit"], refused["x-system-one-credits"]) == ("2", "0")
    assert began + 60 <= int(refused["x-ratelimit-reset"]) <= time.time() + 61
    assert 1 <= int(refused["retry-after"]) <= 60
    assert "x-ratelimit-limit" not in server.post(**bearer(other)).headers
    owner.run("accounts", "set", "acme", "--rate", 3)
    assert wait_until(lambda: server.post(**bearer(first)).status_code == 200)


@pytest.mark.parametrize(
    ("proxies", "another"), [(None, 200), (["127.0.0.0/8"], 200), (["10.0.0.0/8"], 429), ([], 429)]
)
def test_with_keys_on_an_address_lists_models_sixty_times_a_minute(
    owner, start_fake, proxies, another
):
    def status(forwarded):
        return server.http.get("/v1/models", headers={"X-Forwarded-For": forwarded}).status_code

    owner.key()
    server = start_fake({"server.trusted_proxies": proxies})
    # A proxy adds its caller's address after any that the caller has made up.
    assert [status(f"198.51.100.{n}, 192.0.2.1") for n in range(61)] == [200] * 60 + [429]
    assert status("192.0.2.2") == another


def test_a_proxy_is_given_by_its_address(start_fake):
    with pytest.raises(SetupError, match=r"server\.trusted_proxies: 'ingress'"):
        start_fake({"server.trusted_proxies": ["ingress"]})


def test_accounts_share_no_cache_and_cannot_push_in(owner, start_fake):
    keys, server = [owner.key(), owner.key(), owner.key("other")], start_fake()
    for key, priority in zip(keys, (-5, 0, 5), strict=True):
        server.post({**TICKET, "priority": priority}, **bearer(key))
    assert [call["priority"] for call in server.engine.calls] == [0, 0, 5]
    first, second, other = (call["cache_salt"] for call in server.engine.calls)
    assert first == second != other


def test_a_database_that_turns_unreadable_closes_the_server_and_does_not_open_it(owner, start_fake):
    key, server = bearer(owner.key()), start_fake()
    owner.sql("PRAGMA user_version = 99")
    wait_until(lambda: server.post().status_code == 503)
    assert "newer" in refusal(server.post(**key), 503)
    owner.sql(f"PRAGMA user_version = {ACCOUNTS.version}")
    wait_until(lambda: server.post(**key).status_code == 200)


@pytest.mark.parametrize(
    ("loopback", "keys", "warned"),
    [(False, False, True), (False, True, False), (True, False, False)],
)
def test_an_open_server_beyond_loopback_warns(
    owner, start_fake, caplog, monkeypatch, loopback, keys, warned
):
    monkeypatch.setattr("systemone.server.lifecycle.is_loopback", lambda host: loopback)
    if keys:
        owner.key()
    with caplog.at_level(logging.INFO):
        server = start_fake()
        wait_until(lambda: f"playground at {server.url}/" in caplog.text)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert any("systemone keys create" in warning for warning in warnings) == warned
