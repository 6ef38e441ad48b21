import pytest

from systemone import SystemOne
from tests.server.envelope import refusal
from tests.servers import TICKET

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


# With `/v1`, a stripped path still begins like the prefix.
@pytest.mark.parametrize("setting", ["/decide", "tools/decide/", "/v1", "/v"])
def test_a_proxy_may_strip_the_prefix_or_pass_it_on(start_fake, setting):
    server = start_fake({"server.root_path": setting})
    prefix = f"/{setting.strip('/')}"
    for root in (prefix, ""):
        assert server.http.post(f"{root}/v1/systemone", json=TICKET).status_code == 200
        assert server.http.get(f"{root}/readyz").status_code == 200
        assert server.http.get(f"{root}/openapi.json").json()["servers"] == [{"url": prefix}]
        assert "param" in server.http.post(f"{root}/v1/decisions", json={}).json()["error"]
        refusal(server.http.get(f"{root}/v1/systemone"), 405)
        refusal(server.http.get(f"{root}/nothing"), 404)


def test_the_proxy_s_public_name_is_accepted_once_it_is_listed(start_fake):
    server = start_fake({"server.root_path": "/decide", "server.allowed_hosts": ["tools.example"]})
    assert server.post(host="tools.example", origin="https://tools.example").status_code == 200
    assert "server.allowed_hosts" in refusal(server.post(host="other.example"), 403)


def test_our_client_keeps_the_prefix_and_metrics_leave_it_out(start_fake):
    server = start_fake({"server.root_path": "/decide"})
    with SystemOne(url=f"{server.url}/decide") as one:
        assert list(one.decide(**TICKET).answers) == list(TICKET["questions"])
    assert 'route="/v1/systemone"' in server.http.get("/decide/metrics").text
