import json
import math
import shutil
import signal
import ssl
import subprocess
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from systemone.engines import supervisor
from systemone.protocol.errors import SetupError, SystemOneError
from tests.fakes import FakeEngine
from tests.servers import TICKET, wait_until


@pytest.fixture(autouse=True)
def _impatient_supervisor(monkeypatch):
    monkeypatch.setattr(supervisor, "PING_SECONDS", 0.01)
    monkeypatch.setattr(supervisor, "BACKOFF_SECONDS", (0.01, 0.01))


class Gated:
    """Makes an engine each time that the gate is opened."""

    def __init__(self):
        self.gate = threading.Semaphore(0)

    def __call__(self, chat):
        assert self.gate.acquire(timeout=60)
        return FakeEngine(chat)


def assert_alive_but_not_ready(server):
    assert server.http.get("/healthz").status_code == 200
    readiness = server.http.get("/readyz")
    assert (readiness.status_code, readiness.json()) == (503, {"status": "not_ready"})
    reply = server.post()
    assert reply.json()["error"]["code"] == "BACKEND_NOT_READY"
    assert int(reply.headers["retry-after"]) > 0


def test_the_server_answers_while_the_model_loads_and_while_it_restarts(start_fake):
    server = start_fake(make_engine=(engines := Gated()), wait=False)
    assert_alive_but_not_ready(server)
    assert server.http.get("/v1/models").status_code == 200
    engines.gate.release()
    wait_until(server.ready)
    before = server.post().json()["answers"]

    server.engine.paused = True
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(server.post)
        wait_until(lambda: server.engine.running)
        server.engine.failure = RuntimeError("dead")
        assert in_flight.result().json()["error"]["code"] == "BACKEND_UNAVAILABLE"
    assert_alive_but_not_ready(server)
    engines.gate.release()
    wait_until(server.ready)
    assert server.post().json()["answers"] == before
    assert 'systemone_engine_restarts_total{model="fake"} 1' in server.http.get("/metrics").text


@pytest.mark.usefixtures("real_collections")
def test_a_restart_frees_the_old_engine_before_it_loads_the_new(start_fake):
    engines, still_loaded = [], []

    def make(chat):
        still_loaded.extend(old for old in engines if old() is not None)
        engine = FakeEngine(chat)
        engine.modules = [engine]  # a cycle, as in a real model
        engines.append(weakref.ref(engine))
        return engine

    server = start_fake(make_engine=make)
    assert server.post().status_code == 200
    server.engine = None
    engines[0]().failure = RuntimeError("dead")
    wait_until(lambda: len(engines) == 2)
    assert not still_loaded


async def answers_pings():
    pass


@pytest.mark.parametrize("fault", ["raises", "returns NaN"])
def test_readyz_agrees_with_the_first_502_of_a_broken_engine(start_fake, fault, caplog):
    """Pings may not show it: a dead core fails them only later, and a broken model never."""
    (engines := Gated()).gate.release()
    server = start_fake(make_engine=engines)
    server.engine.ping = answers_pings
    if fault == "raises":
        server.engine.failure = SystemOneError("BACKEND_UNAVAILABLE", "the engine failed")
        server.engine.failure.__cause__ = RuntimeError("illegal memory access")
    else:
        server.engine.logprobs = lambda _, labels: [math.nan] * len(labels)
    assert server.post().status_code == 502
    assert_alive_but_not_ready(server)
    assert ("illegal memory access" if fault == "raises" else "unusable") in caplog.text
    engines.gate.release()
    wait_until(server.ready)
    assert server.post().status_code == 200


def test_a_request_that_fails_by_itself_restarts_nothing(server):
    server.engine.logprobs = lambda prompt, labels: [
        math.nan if "poison" in prompt else -1.0 for _ in labels
    ]
    for _ in range(3):
        assert server.post(TICKET | {"state": "poison"}).status_code == 502
        assert server.ready()
    assert server.post().status_code == 200
    assert server.service.models[0].supervisor.restarts == 0


def test_an_engine_that_keeps_dying_ends_the_server_with_the_cause(start_fake):
    made = []

    def out_of_memory_after_the_first(chat):
        made.append(chat)
        if len(made) > 1:
            raise SetupError("out of memory")
        return FakeEngine(chat)

    server = start_fake(make_engine=out_of_memory_after_the_first)
    server.engine.failure = RuntimeError("dead")
    assert "given up: out of memory" in str(wait_until(lambda: server.failure))
    assert len(made) == 3


@pytest.mark.parametrize(("finishes", "status"), [(True, 200), (False, 502)])
def test_a_stop_lets_work_in_flight_finish_within_a_deadline(start_fake, finishes, status):
    server = start_fake({"server.shutdown_seconds": 60 if finishes else 0.05})
    server.engine.paused = True
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(server.post)
        wait_until(lambda: server.engine.running)
        server.signal_stop()
        if finishes:
            wait_until(lambda: not server.ready())
            assert_alive_but_not_ready(server)
            server.engine.paused = False
        assert in_flight.result().status_code == status
    server.thread.join(60)
    assert not server.thread.is_alive()
    assert server.failure is None


def test_a_prompt_that_misfits_is_warned_of_at_load(start_fake, caplog):
    def misfit(chat):
        engine = FakeEngine(chat)
        engine.logprobs = lambda _, labels: [-6.0] * len(labels)
        return engine

    start_fake()
    assert "label_mass" not in caplog.text
    start_fake(make_engine=misfit)
    assert "only 1% of its probability on the labels" in caplog.text


def test_a_port_in_use_is_named(start_fake, server):
    with pytest.raises(SetupError, match="choose another --host or --port"):
        start_fake({"server.port": server.address[1]})


def test_metrics_count_requests_under_labels_that_no_caller_chooses(server):
    tokens = server.post(TICKET | {"model": "chosen"}).json()["usage"]["input_tokens"]
    server.post(b"{")
    server.http.get("/chosen")
    text = server.http.get("/metrics").text
    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert "chosen" not in text
    assert samples["systemone_requests_total", "/v1/systemone", "OK"] == 1
    assert samples["systemone_requests_total", "/v1/systemone", "INVALID_REQUEST"] == 1
    assert samples["systemone_requests_total", "NOT_FOUND", "other"] == 1
    assert samples["systemone_request_seconds_count", "/v1/systemone"] == 1
    assert samples["systemone_tokens_total", "fake", "input"] == tokens
    assert samples["systemone_label_mass_count", "fake"] == 3
    assert samples["systemone_queued_tokens", "fake"] == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_process_logs_json_without_secrets_and_exits_0_on_a_signal(start_process, number):
    server = start_process(instant=True)
    secrets = {"authorization": "Bearer a-secret"}
    server.post(TICKET | {"state": "a-secret"}, x_request_id='id "1"', **secrets)
    server.post(TICKET | {"a-secret": 1}, **secrets)
    server.http.get("/a-secret?key=a-secret")
    server.process.send_signal(number)
    assert server.process.wait(60) == 0
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert [line["status"] for line in lines if line.get("request_id") == 'id "1"'] == [200]
    assert "a-secret" not in server.log


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls(start_fake, tmp_path):
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    server = start_fake({"server.ssl_certfile": certificate, "server.ssl_keyfile": key})
    trust = ssl.create_default_context(cafile=certificate)
    assert server.url.startswith("https://")
    assert httpx2.get(f"{server.url}/readyz", verify=trust, trust_env=False).status_code == 200
    with pytest.raises(SetupError, match="give a certificate and its key"):
        start_fake({"server.ssl_certfile": key})
