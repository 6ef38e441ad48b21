import asyncio
import email.utils
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import psutil
import pytest
from click.testing import CliRunner

from systemone import AsyncSystemOne, Response, SetupError, SystemOne, SystemOneError
from systemone.cli import main
from systemone.protocol.context import RequestContext
from systemone.protocol.fields import Extraction
from systemone.sdk import client, replies
from systemone.sdk.client import Client
from systemone.server.openapi import descriptions_and_examples
from tests.fakes import FakeEngine
from tests.servers import TICKET, wait_until

BODY = json.dumps(TICKET).encode()
BARE = {"model": "theirs", "answers": {"refund": {"type": "noul", "noul": 1}}}


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_SECONDS", (0, 0))
    monkeypatch.setattr(client, "JITTER_SECONDS", (0, 0))
    monkeypatch.setattr(client, "RECONNECT_SECONDS", 0.01)
    monkeypatch.setattr(client, "FIRST_CONTACT_SECONDS", 0.2)


@pytest.fixture
def _short_retry_after(monkeypatch):
    read = replies._retry_after
    monkeypatch.setattr(replies, "_retry_after", lambda headers: read(headers) and 0.01)


@pytest.fixture
def other():
    """Someone else's server. It gives its `replies` in turn, and then the last one for ever."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append(self)
            reply = server.replies[min(len(server.requests), len(server.replies)) - 1]
            if reply is None:
                return  # hangs up
            status, body, headers = (*reply, {})[:3]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.replies = [(200, BARE)]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def ask(url, body=BODY, **options):
    async def run():
        asker = Client(url, **options)
        try:
            return await asker.answer(body)
        finally:
            await asker.close()

    return asyncio.run(run())


def failure(url, body=BODY, **options):
    with pytest.raises(SystemOneError) as raised:
        ask(url, body, **options)
    return raised.value


def test_the_api_gives_the_server_s_answers_in_our_types(server):
    direct = msgspec.json.decode(server.post().content, type=Response)
    with SystemOne(url=server.url) as one:
        response = one.decide(**TICKET)
        assert one.models() == server.service.list_models().models
    assert (response.answers, response.usage) == (direct.answers, direct.usage)
    assert response.diagnostics.fingerprint == direct.diagnostics.fingerprint


def test_one_async_client_serves_one_event_loop_after_another(server, monkeypatch):
    monkeypatch.setattr(client, "MAX_IN_FLIGHT", 1)
    one = AsyncSystemOne(url=server.url)

    def open_sockets():
        sockets = psutil.Process().net_connections()
        return [it for it in sockets if it.raddr and it.raddr.port == server.address[1]]

    async def decide_twice():
        responses = await asyncio.gather(one.decide(**TICKET), one.decide(**TICKET))
        assert len(open_sockets()) == 1
        return [response.answers for response in responses]

    async def decide_and_close():
        async with one:
            return await decide_twice()

    runs = [asyncio.run(call()) for call in (decide_twice, decide_twice, *[decide_and_close] * 2)]
    assert runs == [runs[0]] * 4
    asyncio.run(decide_twice())
    assert open_sockets() == []
    asyncio.run(one.close())


def test_an_error_is_the_one_that_a_model_in_process_raises(server):
    body = b'{"state": "", "questions": {"q": {"type": "boolean"}}}'
    with pytest.raises(SystemOneError) as local:
        asyncio.run(server.service.decode(body, RequestContext()))
    remote = failure(server.url, body)
    for name in ("code", "message", "status", "detail"):
        assert getattr(remote, name) == getattr(local.value, name)
    assert remote.request_id


def test_ask_sends_its_key_model_and_timeout(other, monkeypatch):
    monkeypatch.setenv("SYSTEMONE_API_KEY", "secret\n")
    flags = ["ask", "-", "--url", other.url, "--model", "big", "--timeout", "500"]
    result = CliRunner().invoke(main, flags, input=b"\xef\xbb\xbf" + BODY)
    assert json.loads(result.stdout)["answers"] == BARE["answers"]
    [request] = other.requests
    assert json.loads(request.body) == {**TICKET, "model": "big"}
    assert request.headers["Authorization"] == "Bearer secret"
    assert 400_000 < int(request.headers["X-Timeout-Ms"]) <= 500_000


def test_a_request_s_own_model_wins(other):
    ask(other.url, b'{"model": "own"}', model="default")
    assert other.requests[0].body == b'{"model": "own"}'


def test_fields_give_an_extraction_and_a_state_that_names_them_does_not(other):
    examples = descriptions_and_examples()[1]
    request, response = (examples[it]["extraction"] for it in ("ExtractRequest", "Extraction"))
    other.replies = [(200, response), (200, BARE)]
    extraction = ask(other.url, json.dumps(request).encode())
    assert extraction == msgspec.convert(response, Extraction)
    assert isinstance(ask(other.url, b'{"state": {"fields": 1}}'), Response)


def test_many_calls_at_once_are_bounded_and_each_gets_its_own_answer(server):
    async def run():
        async with AsyncSystemOne(url=server.url) as one:
            calls = asyncio.gather(
                *(one.decide("", {str(n): {"type": "noul"}}) for n in range(150))
            )
            await asyncio.to_thread(
                wait_until, lambda: server.engine.running >= client.MAX_IN_FLIGHT
            )
            await asyncio.sleep(0.1)
            assert server.engine.running == client.MAX_IN_FLIGHT
            server.engine.paused = False
            return await calls

    server.engine.paused = True
    assert [list(r.answers) for r in asyncio.run(run())] == [[str(n)] for n in range(150)]


def test_a_timeout_ends_the_call_and_the_server_s_work(server):
    server.engine.paused = True
    assert failure(server.url, timeout=0.3).code == "REQUEST_TIMEOUT"
    wait_until(lambda: server.engine.running == 0)
    assert len(server.engine.calls) <= 1


@pytest.mark.usefixtures("_short_retry_after")
def test_it_waits_for_a_model_that_is_loading(start_fake, caplog):
    def load_once_waited_for(chat):
        wait_until(lambda: "Waiting for" in caplog.text)
        return FakeEngine(chat)

    server = start_fake(make_engine=load_once_waited_for, wait=False)
    assert list(ask(server.url).answers) == list(TICKET["questions"])


def test_retry_after_is_waited_out_however_often_it_comes(other):
    other.replies = [(429, {}, {"Retry-After": "0.05"})] * 4 + [(200, BARE)]
    started = time.monotonic()
    assert ask(other.url).model == "theirs"
    assert time.monotonic() - started >= 0.19


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_past_the_timeout_is_left_to_the_caller(other, as_date):
    hour = email.utils.formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"
    other.replies = [(429, {}, {"Retry-After": hour})]
    error = failure(other.url)
    assert (error.code, len(other.requests)) == ("RATE_LIMITED", 1)
    assert error.retry_after == pytest.approx(3600, abs=100)


@pytest.mark.parametrize(
    ("reply", "attempts"),
    [((502, {}), 3), ((503, {}, {"Retry-After": "nan"}), 3)]
    + [((status, {}), 1) for status in (400, 401, 402, 409, 500, 504)],
)
def test_only_what_may_pass_is_retried(other, reply, attempts):
    other.replies = [reply]
    failure(other.url)
    assert len(other.requests) == attempts


@pytest.mark.parametrize("down", [None, (502, b"<html>"), (503, b"no healthy upstream")])
def test_a_server_that_is_down_is_waited_for_only_if_it_has_answered(other, monkeypatch, down):
    monkeypatch.setattr(client, "FIRST_CONTACT_SECONDS", 0)
    other.replies = [down, (200, BARE), *[down] * 8, (200, BARE), down]
    with SystemOne(url=other.url) as one:
        with pytest.raises(SystemOneError):
            one.decide(**TICKET)
        assert [one.decide(**TICKET).model for _ in range(2)] == ["theirs"] * 2
        monkeypatch.setattr(client, "DEFAULT_TIMEOUT_SECONDS", 0.6)
        with pytest.raises(SystemOneError, match=other.url):
            one.decide(**TICKET)
        asked = len(other.requests)
        with pytest.raises(SystemOneError):
            one.decide(**TICKET)
        assert len(other.requests) == asked + 1


@pytest.mark.usefixtures("_short_retry_after")
def test_many_states_are_answered_through_a_restart_of_the_server(start_fake, caplog):
    first, states = start_fake(), [f"Ticket {number}" for number in range(100)]
    first.engine.seconds = 0.02
    with SystemOne(url=first.url) as one, ThreadPoolExecutor() as pool:
        results = pool.submit(one.decide_many, states, TICKET["questions"], progress=False)
        wait_until(lambda: len(first.engine.calls) > 1)
        first.close()
        wait_until(lambda: "did not answer" in caplog.text)
        time.sleep(2 * client.FIRST_CONTACT_SECONDS)
        start_fake({"server.port": first.address[1]})
        assert [type(result) for result in results.result()] == [Response] * 100


def test_a_call_that_may_be_charged_keeps_one_idempotency_key(other):
    other.replies = [(502, {}), (200, BARE)]
    for api_key in ("secret", "secret", None):
        ask(other.url, api_key=api_key)
    first, retry, second, keyless = (r.headers["Idempotency-Key"] for r in other.requests)
    assert first == retry != second
    assert keyless is None


@pytest.mark.parametrize(
    ("reply", "code", "message"),
    [
        (
            (422, {"detail": [{"loc": ["body", "state"], "msg": "required"}]}),
            "INVALID_REQUEST",
            "state: required",
        ),
        (
            (401, {"detail": {"error_type": "auth", "message": "Bad key"}}),
            "UNAUTHORIZED",
            "Bad key",
        ),
        ((400, {"error": {"message": "Too long", "code": 400}}), "INVALID_REQUEST", "Too long"),
        ((500, {"error": "Out of memory"}), "INTERNAL_ERROR", "Out of memory"),
        ((502, b"<html>\xff</html>"), "BACKEND_UNAVAILABLE", "answered 502 Bad Gateway"),
        ((413, b"Too\nbig", {"Content-Type": "text/plain"}), "PAYLOAD_TOO_LARGE", ": Too big"),
        ((404, {"detail": "Not Found"}), "NOT_FOUND", "check that the URL"),
        ((308, b"", {"Location": "/new/v1/systemone"}), "NOT_FOUND", "to /new/v1/systemone"),
        ((200, b"<html>Sign in</html>"), "BACKEND_PROTOCOL_ERROR", "check that the URL"),
    ],
)
def test_another_server_s_error_is_read(other, reply, code, message):
    other.replies = [reply]
    error = failure(other.url)
    assert error.code == code
    assert message in error.message


@pytest.mark.parametrize(
    "extras", [{}, {"usage": {"input_tokens": None}, "diagnostics": {"refund": {"mass": 1}}}]
)
def test_another_server_may_say_less_or_something_else(other, extras):
    other.replies = [(200, BARE | extras)]
    response = ask(other.url)
    assert response.answers["refund"].noul == 1
    assert (response.usage.input_tokens, response.diagnostics) == (0, None)


@pytest.mark.parametrize("listing", [{"models": [{"name": "jev"}]}, {"data": [{"id": "jev"}]}])
def test_another_server_s_models_may_have_only_names(other, listing):
    other.replies = [(200, listing)]
    with SystemOne(url=other.url) as one:
        assert [(card.name, card.limits) for card in one.models()] == [("jev", None)]


@pytest.mark.parametrize("prefix", ["", "/a%20b/v10"])
@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/systemone", " \n"])
def test_a_url_may_be_written_as_for_any_client(other, prefix, ending):
    ask(other.url + prefix + ending)
    assert other.requests[0].path == f"{prefix}/v1/systemone"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:8000",
        "127.0.0.1",
        "ftp://localhost",
        "http://",
        "http://localhost:x",
        "http://localhost:99999",
        "http://localhost/?a",
    ],
)
def test_a_wrong_url_is_refused_before_anything_is_sent(url):
    with pytest.raises(SetupError, match="with its scheme"):
        Client(url)


def test_a_key_that_cannot_be_a_header_is_refused_and_not_shown(other):
    with pytest.raises(SetupError, match="copy it again") as raised:
        Client(other.url, api_key="“secret”")
    assert "secret" not in str(raised.value)


def test_a_server_that_is_down_is_named_without_its_password():
    with socket.socket() as silent:  # bound, so the port is ours, but not listening
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        error = failure(f"http://me:secret@{address}")
    assert error.code == "BACKEND_UNAVAILABLE"
    assert error.message.startswith(f"http://{address} did not answer")


def test_a_proxy_is_used_except_for_loopback(server, other, monkeypatch):
    for name in ("http_proxy", "no_proxy"):
        for spelling in (name, name.upper()):
            monkeypatch.setenv(spelling, other.url if name == "http_proxy" else "")
    assert ask(server.url).diagnostics
    assert not other.requests
    # The proxy answers for it, so this name, which cannot exist, is never looked up.
    assert ask("http://decide.invalid").model == "theirs"
