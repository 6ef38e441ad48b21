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
VLLMS_SCHEDULER = "vllm.v1.core.sched.scheduler.Scheduler"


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


def test_a_core_that_hangs_is_replaced_and_none_outlives_the_server(start_process, sliding_model):
    """On vLLM's own scheduler, to cover that too. `selftest` kills a core that runs ours."""
    flags = ("--model", sliding_model, "--engine", "vllm", "--dtype", "float32")
    settings = {
        "SYSTEMONE_BACKEND_STALL_SECONDS": "8",
        "SYSTEMONE_BACKEND_ENGINE_ARGS": json.dumps({"scheduler_cls": VLLMS_SCHEDULER}),
    }
    server = start_process(*flags, env=os.environ | settings)
    assert "runs without systemone's scheduler" in server.log
    before = probabilities(answered(server, TICKET))
    # Sliding-window layers share a state that is longer than their window.
    long = answered(server, TICKET | {"state": "Once" + " more" * 300})
    assert long["diagnostics"]["cached_tokens"] >= 2 * (300 - 32)

    core = core_of(server)
    core.suspend()
    with ThreadPoolExecutor() as pool:
        assert_fails_then_recovers(server, pool.submit(server.post), before)
    assert is_gone(core)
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
    assert "left no error message" not in last
