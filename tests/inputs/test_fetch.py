"""Every name is resolved by a mock, and every connection goes to a server of the test's own."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from systemone.inputs import fetch
from tests.pictures import drawing, saved
from tests.servers import TICKET


class Pictures(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hosts.append(self.headers["Host"].partition(":")[0])
        redirects = {
            "/moved": "/a.png",
            "/loop": "/loop",
            "/inside": f"http://inside.test:{self.server.server_port}/a.png",
            "/file": "file:///a.png",
        }
        if self.path == "/stalled":
            self.rfile.read()
            return
        self.send_response(302 if self.path in redirects else 404 if self.path == "/none" else 200)
        self.send_header("Location", redirects.get(self.path, ""))
        self.end_headers()
        self.wfile.write(bytes(20_000) if self.path == "/large" else saved(drawing()))

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    async def resolve(host):
        return ["127.0.0.1"]

    monkeypatch.setattr(fetch, "resolve", resolve)
    with ThreadingHTTPServer(("127.0.0.1", 0), Pictures) as site:
        site.hosts = []
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def ask(start_fake, site):
    def ask(path, host="pictures.test", seconds=60):
        server = start_fake(
            {
                "multimodal.allow_remote_urls": True,
                "multimodal.allowed_hosts": ["Pictures.test"],
                "multimodal.max_image_bytes": 10_000,
                "multimodal.fetch_timeout_seconds": seconds,
            }
        )
        return server.post(TICKET | {"images": [f"http://{host}:{site.server_port}{path}"]})

    return ask


def test_the_checked_address_is_the_one_connected_to(ask, site):
    assert ask("/moved").status_code == 200
    assert site.hosts == ["pictures.test"] * 2


def test_a_private_host_is_never_connected_to(ask, site):
    assert "not public" in ask("/a.png", host="inside.test").json()["error"]["message"]
    assert "not public" in ask("/inside").json()["error"]["message"]
    assert site.hosts == ["pictures.test"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/loop", "redirects more"),
        ("/large", "larger than"),
        ("/none", "404"),
        ("/file", "not an http"),
    ],
)
def test_a_failed_fetch_names_its_cause(ask, path, cause):
    reply = ask(path)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]


def test_a_stalled_fetch_is_given_up(ask):
    assert "took over" in ask("/stalled", seconds=0.05).json()["error"]["message"]


def test_which_addresses_are_public():
    private = ["127.0.0.2", "10.0.0.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"]
    private += ["::1", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"]
    assert not any(map(fetch.is_public, private))
    assert all(map(fetch.is_public, ["93.184.216.34", "2606:2800:220:1::1"]))
