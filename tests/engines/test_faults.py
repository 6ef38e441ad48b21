"""Real server and core processes, stopped and killed with signals."""

import json
import os
import socket

import psutil
import pytest

from systemone.engines.hardware import vllm_device
from tests.engines.test_parity import answered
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


def test_a_core_that_hangs_is_replaced_and_none_outlives_the_server(start_process, sliding_model):
    """On vLLM's own scheduler, to cover that too. `selftest` checks the answers after a restart."""
    flags = ("--model", sliding_model, "--engine", "vllm", "--dtype", "float32")
    settings = {
        "SYSTEMONE_BACKEND_STALL_SECONDS": "8",
        "SYSTEMONE_BACKEND_ENGINE_ARGS": json.dumps({"scheduler_cls": VLLMS_SCHEDULER}),
    }
    server = start_process(*flags, env=os.environ | settings)
    assert "runs without systemone's scheduler" in server.log
    # Sliding-window layers share a state that is longer than their window.
    long = answered(server, TICKET | {"state": "Once" + " more" * 300})
    assert long["diagnostics"]["cached_tokens"] >= 2 * (300 - 32)

    core, children = core_of(server), len(server.children())
    core.suspend()
    assert server.post().json()["error"]["code"] == "BACKEND_UNAVAILABLE"
    assert not server.ready()
    assert server.post().json()["error"]["code"] == "BACKEND_NOT_READY"
    assert server.http.get("/healthz").status_code == 200
    wait_until(lambda: not core.is_running())
    server.wait_for_log("made no progress for 8 seconds")

    wait_until(lambda: len(server.children()) == children, 900)
    with_new_core = server.children()
    server.process.kill()
    wait_until(lambda: all(map(is_gone, with_new_core)))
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
