import pytest

from systemone import SystemOne
from tests.server.envelope import refusal
from tests.servers import TICKET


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
