import pytest

from tests.server.envelope import refusal

PAGE = "https://app.example.com"


@pytest.fixture
def open_server(start_fake):
    return start_fake({"server.allowed_origins": ["https://App.example.com/"]})


def preflight(server, origin, path="/v1/systemone"):
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-encoding,x-typesafe-sdk",
        "Access-Control-Request-Private-Network": "true",
    }
    return server.http.options(path, headers=headers)


@pytest.mark.parametrize("path", ["/v1/systemone", "/v1/decisions"])
def test_a_listed_page_may_send_what_the_sdks_send(open_server, path):
    reply = preflight(open_server, PAGE, path)
    assert reply.status_code == 200
    assert reply.headers["access-control-allow-origin"] == PAGE
    assert "POST" in reply.headers["access-control-allow-methods"]
    # By name: a `*` would not cover Authorization.
    assert "authorization" in reply.headers["access-control-allow-headers"]
    assert reply.headers["x-request-id"]


def test_it_may_read_answers_and_errors_with_their_headers_but_send_no_cookie(open_server):
    replies = [open_server.post(origin=PAGE), open_server.post("{", origin=PAGE)]
    assert [reply.status_code for reply in replies] == [200, 400]
    for reply in replies:
        assert reply.headers["access-control-allow-origin"] == PAGE
        assert reply.headers["access-control-expose-headers"] == "*"
        assert "access-control-allow-credentials" not in reply.headers
        assert "Origin" in reply.headers["vary"]


@pytest.mark.parametrize("origin", ["http://app.example.com", f"{PAGE}.other.example", "null"])
def test_any_other_page_is_refused(open_server, origin):
    for reply in (preflight(open_server, origin), open_server.post(origin=origin)):
        assert "server.allowed_origins" in refusal(reply, 403)
        assert "access-control-allow-origin" not in reply.headers
    assert not open_server.engine.prompts


def test_no_page_is_listed_by_default(server):
    refusal(preflight(server, PAGE), 403)


def test_a_star_admits_every_page(start_fake):
    server = start_fake({"server.allowed_origins": ["*"]})
    for reply in (preflight(server, PAGE), server.post(origin=PAGE)):
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "*")
