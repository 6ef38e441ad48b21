import csv
import io

import pytest

from systemone.server.console import endpoints
from systemone.service.accounts import usage
from tests.server.envelope import refusal
from tests.servers import TICKET, wait_until
from tests.service.accounts.owner import Owner, bearer

OWN = {"x-system-one-console": "1"}
PRIVATE = [
    ("GET", "keys"),
    ("POST", "keys"),
    ("DELETE", "keys/so_0"),
    ("GET", "usage"),
    ("GET", "requests"),
    ("GET", "requests.csv"),
]
OPEN_WITHOUT_KEYS = [("GET", "status"), ("POST", "playground"), ("POST", "playground/rerank")]


def call(server, method, path, headers=OWN, **options):
    return server.http.request(method, f"/api/system-one/{path}", headers=headers, **options)


@pytest.fixture
def server(start_fake):
    """Not the browser tests' shared one, because these tests turn keys on."""
    return start_fake()


@pytest.fixture
def key(owner):
    return owner.key(credits=100)


@pytest.fixture
def signed_in(key, start_fake):
    server = start_fake({"server.allowed_origins": ["*"]})
    assert call(server, "POST", "session", json={"key": key}).status_code == 204
    return server


def test_the_console_cannot_make_the_first_key(owner, server):
    assert call(server, "POST", "playground", json=TICKET).status_code == 200
    for method, path in [*PRIVATE, ("POST", "session")]:
        assert "keys create" in refusal(call(server, method, path, json={"key": ""}), 401)
    assert not owner.path.exists()


def test_a_cookie_is_for_the_console_and_a_bearer_for_the_api(key, signed_in):
    [(name, token)] = signed_in.http.cookies.items()
    cookie = {"cookie": f"{name}={token}"}
    signed_in.http.cookies.clear()
    refusal(signed_in.post(**cookie), 401)
    for method, path in PRIVATE + OPEN_WITHOUT_KEYS:
        refusal(call(signed_in, method, path, OWN | bearer(key)), 401)
    assert call(signed_in, "GET", "keys", OWN | cookie).status_code == 200
    call(signed_in, "DELETE", "session", OWN | cookie)
    refusal(call(signed_in, "GET", "keys", OWN | cookie), 401)


def test_the_cookie_is_secure_where_the_page_is(key, server):
    for scheme in ("http", "https"):
        origin = {"origin": server.url.replace("http", scheme)}
        cookie = call(server, "POST", "session", OWN | origin, json={"key": key}).headers
        assert ("Secure" in cookie["set-cookie"]) == (scheme == "https")


def test_a_sign_in_holds_at_another_server_until_it_expires(owner, signed_in, start_fake):
    other = start_fake()
    other.http.cookies = signed_in.http.cookies
    assert call(other, "GET", "session").json()["account"]["name"] == "acme"
    owner.sql("UPDATE sessions SET expires = expires - 7 * 86400")
    assert call(other, "GET", "session").json() == {"keys_on": True, "account": None}


def test_two_servers_on_one_host_keep_their_sign_ins_apart(key, signed_in, start_fake, tmp_path):
    other_key = Owner(tmp_path / "other").key("other")
    other = start_fake({"data_dir": str(tmp_path / "other")})
    other.http.cookies = signed_in.http.cookies.jar  # one browser, which ignores the port

    def accounts():
        sessions = (call(it, "GET", "session").json() for it in (signed_in, other))
        return [it["account"] and it["account"]["name"] for it in sessions]

    for _ in range(2):
        call(other, "POST", "session", json={"key": other_key})
    assert (accounts(), len(other.http.cookies)) == (["acme", "other"], 2)
    call(other, "DELETE", "session")
    assert (accounts(), len(other.http.cookies)) == (["acme", None], 1)


def test_other_sites_are_refused_even_where_the_api_allows_them(owner, signed_in):
    foreign = [
        {},
        OWN | {"sec-fetch-site": "same-site"},
        OWN | {"sec-fetch-site": "cross-site"},
        OWN | {"origin": "http://127.0.0.1:1"},
        OWN | {"origin": "null"},
    ]
    for method, path in [*PRIVATE, *OPEN_WITHOUT_KEYS, ("DELETE", "session"), ("POST", "session")]:
        for headers in foreign:
            refusal(call(signed_in, method, path, headers, json=TICKET), 403)
    assert (owner.balance(), len(owner.listing("keys", "list"))) == (100, 1)


def test_an_account_sees_and_touches_only_its_own(owner, signed_in):
    theirs = owner.key("other")
    assert signed_in.post(**bearer(theirs), x_request_id="theirs").status_code == 200
    assert [key["account"] for key in call(signed_in, "GET", "keys").json()] == ["acme"]
    assert call(signed_in, "GET", "usage").json()["days"] == []
    assert call(signed_in, "GET", "requests?id=theirs").json()["requests"] == []
    assert "theirs" not in call(signed_in, "GET", "requests.csv").text
    refusal(call(signed_in, "DELETE", f"keys/{theirs[:15]}"), 404)
    assert signed_in.post(**bearer(theirs)).status_code == 200


def test_the_keys_that_a_leaked_key_made_end_with_it(owner, key, signed_in):
    def make_with(key):
        call(signed_in, "POST", "session", json={"key": key})
        return call(signed_in, "POST", "keys", json={}).json()["key"]

    def live(*keys):
        revoked = {it["id"] for it in owner.listing("keys", "list") if it["revoked"]}
        return [key[:15] not in revoked for key in keys]

    unrelated, child, sibling = owner.key(), make_with(key), make_with(key)
    grandchild = make_with(child)
    # Whoever revokes the leaked key from a key that it made keeps that one, as in a rotation.
    assert call(signed_in, "DELETE", f"keys/{key[:15]}").status_code == 204
    assert live(key, sibling, child, grandchild) == [False, False, True, True]
    owner.run("keys", "revoke", child, "--only")
    assert live(child, grandchild) == [False, True]
    assert grandchild[:15] in owner.attempt("keys", "revoke", key).stderr
    assert live(grandchild, unrelated) == [False, True]


def test_a_page_that_shows_another_account_can_do_nothing(owner, signed_in):
    ours = call(signed_in, "GET", "session").json()["account"]["id"]
    for shown in (str(ours + 1), "none"):
        for method, path in [*PRIVATE, *OPEN_WITHOUT_KEYS, ("DELETE", "session")]:
            reply = call(
                signed_in, method, path, OWN | {"x-system-one-account": shown}, json=TICKET
            )
            assert "another account" in refusal(reply, 401)
    assert call(signed_in, "GET", "keys", OWN | {"x-system-one-account": str(ours)}).is_success
    assert (owner.balance(), len(owner.listing("keys", "list"))) == (100, 1)


def test_the_playground_shares_the_account_s_credits_and_rate(owner, key, signed_in):
    owner.run("accounts", "set", "acme", "--rate", 2)
    reply = call(signed_in, "POST", "playground", json=TICKET)
    assert (reply.headers["x-system-one-credits"], owner.balance()) == ("3", 97)
    assert signed_in.post(**bearer(key)).headers["x-ratelimit-remaining"] == "0"
    refusal(call(signed_in, "POST", "playground", json=TICKET), 429)


def test_the_export_has_every_request_and_no_formula(owner, key, signed_in, monkeypatch):
    monkeypatch.setattr(usage, "EXPORT_ROWS", 2)
    ids = ["plain", "=1+1", "@SUM(A1)", 'a";=1,"b']
    for request_id in ids:
        signed_in.post(**bearer(key), x_request_id=request_id)
    signed_in.post({**TICKET, "state": "a" * 20_000}, **bearer(key), x_request_id="long")
    owner.sql("UPDATE requests SET time = time - 80 * 86400")
    found = call(signed_in, "GET", "requests?id=@sum(a").json()["requests"]
    assert [it["request_id"] for it in found] == ["@SUM(A1)"]
    rows = list(csv.DictReader(io.StringIO(call(signed_in, "GET", "requests.csv").text)))[::-1]
    assert [row["request_id"] for row in rows] == ["plain", "'=1+1", "'@SUM(A1)", ids[3], "long"]
    outcomes = [(row["code"], row["credits"]) for row in rows]
    assert outcomes == [("OK", "3")] * 4 + [("INVALID_REQUEST", "0")]


def test_bad_input_is_named(signed_in, monkeypatch):
    monkeypatch.setattr(endpoints, "MAX_KEYS", 1)
    for body, cause in [
        (b"", "body"),
        (b'{"name": 1}', "name"),
        (b'{"name": "\xff"}', "body"),
        (b'{"name": "a\\u202eb"}', "does not print"),
        (b'{"name": "one too many"}', "revoke one first"),
    ]:
        assert cause in refusal(call(signed_in, "POST", "keys", content=body), 400)
    refusal(call(signed_in, "POST", "session", content=b" " * 5000), 413)
    for row in ("0", "x", "9" * 5000):
        assert "before" in refusal(call(signed_in, "GET", f"requests?before={row}"), 400)


def test_a_key_revoked_at_the_command_line_ends_its_sign_in(owner, key, signed_in):
    owner.run("keys", "revoke", key)
    refusal(call(signed_in, "GET", "keys"), 401)
    wait_until(lambda: call(signed_in, "POST", "session", json={"key": key}).status_code == 401)


def test_pages_come_under_a_strict_policy_and_only_from_their_folder(server):
    for path in ("/", "/console/main.js"):
        policy = server.http.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    for path in ("/console/nothing.js", "/console/..%2Fpages.py"):
        refusal(server.http.get(path), 404)
