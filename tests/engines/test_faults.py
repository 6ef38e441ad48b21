"""Real processes, harmed with real signals."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from systemone.engines.hardware import vllm_device
from tests.engines.test_parity import answered, probabilities
from tests.servers import TICKET, wait_until

pytestmark = [pytest.mark.real, pytest.mark.skipif(not vllm_device(), reason="needs vLLM")]


def core_of(server):
    (core,) = [child for child in server.children() if "EngineCor" in child.name()]
    return core


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_fails_then_recovers(server, in_flight, before):
    assert in_flight.result().json()["error"]["code"] == "BACKEND_UNAVAILABLE"
    wait_until(lambda: not server.ready())
    assert server.post().json()["error"]["code"] == "BACKEND_NOT_READY"
    assert server.http.get("/healthz").status_code == 200
    wait_until(server.ready, 900)
    assert probabilities(answered(server, TICKET)) == pytest.approx(before, abs=1e-5)


def test_a_core_that_dies_or_hangs_is_replaced_and_none_outlives_the_server(
    start_process, sliding_model
):
    flags = ("--model", sliding_model, "--engine", "vllm", "--dtype", "float32")
    server = start_process(*flags, env=os.environ | {"SYSTEMONE_BACKEND_STALL_SECONDS": "8"})
    before = probabilities(answered(server, TICKET))

    for killed in (True, False):
        core = core_of(server)
        core.suspend()
        with ThreadPoolExecutor() as pool:
            in_flight = pool.submit(server.post)
            running = f'systemone_running_questions{{model="{sliding_model.name}"}} 3'
            wait_until(lambda line=running: line in server.http.get("/metrics").text)
            if killed:
                core.kill()
            assert_fails_then_recovers(server, in_flight, before)
        assert is_gone(core)
    assert "its engine died" in server.log
    assert "made no progress for 8 seconds" in server.log

    children = server.children()
    server.process.kill()
    wait_until(lambda: all(map(is_gone, children)))
    socket.create_server(server.address).close()


def test_an_engine_without_enough_memory_ends_the_server_with_the_cause(
    start_process, sliding_model
):
    arguments = {"SYSTEMONE_BACKEND_ENGINE_ARGS": json.dumps({"kv_cache_memory_bytes": 1 << 50})}
    flags = ("--model", sliding_model, "--engine", "vllm")
    server = start_process(*flags, wait=False, env=os.environ | arguments)
    assert server.process.wait(900) == 1
    last = server.log.splitlines()[-1]
    assert "vLLM could not start" in last
    assert "memory" in last
    assert "A core that is killed" not in last
