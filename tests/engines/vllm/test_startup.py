"""Starting and ending vLLM, with mocks in its place: these cases need a GPU or several."""

import dataclasses
import runpy
import sys
from unittest.mock import Mock

import psutil
import pytest

from systemone.config.catalog import load_catalog
from systemone.engines import vllm
from systemone.engines.vllm import arguments
from systemone.protocol.errors import SetupError
from tests.servers import ROOT


def run_module(name, monkeypatch, mocks):
    """The module's names. It is not imported, so no other test meets the mocks."""
    for module, mock in mocks.items():
        monkeypatch.setitem(sys.modules, module, mock)
    return runpy.run_path(ROOT / f"systemone/engines/vllm/{name}.py")


def test_a_model_that_needs_a_scheduler_of_its_own_is_refused(monkeypatch):
    @dataclasses.dataclass
    class Arguments:
        served_model_name: str

        def create_engine_config(self):
            return Mock(scheduler_config=Mock(scheduler_cls="PrefixLMScheduler"))

    monkeypatch.setenv(arguments.CAUSE_VARIABLE, "")
    for name in ("core", "metrics"):
        monkeypatch.setattr(vllm, name, Mock(), raising=False)
    mocks = {"vllm": Mock(AsyncEngineArgs=Arguments), "vllm.v1.engine.async_llm": Mock()}
    with pytest.raises(SetupError, match="PrefixLMScheduler"):
        run_module("startup", monkeypatch, mocks)["start"]({"served_model_name": "a"})


def test_an_orphaned_core_exits_though_a_worker_has_gone_first(monkeypatch):
    monkeypatch.delenv(arguments.SERVER_PID_VARIABLE, raising=False)
    mocks = {
        "vllm.v1.core.sched.scheduler": Mock(Scheduler=type("Scheduler", (), {})),
        "vllm.v1.core.sched.async_scheduler": Mock(AsyncScheduler=type("Async", (), {})),
        "vllm.v1.request": Mock(),
    }
    exit_with = run_module("core", monkeypatch, mocks)["_exit_with"]
    gone, alive = Mock(kill=Mock(side_effect=psutil.NoSuchProcess(1))), Mock()
    monkeypatch.setattr(psutil.Process, "children", lambda *_, **__: [gone, alive])
    monkeypatch.setattr("os._exit", sys.exit)
    with pytest.raises(SystemExit):
        exit_with(Mock(is_running=lambda: False))
    assert alive.kill.called


def test_the_fingerprint_covers_the_arguments_that_change_answers():
    entry = load_catalog().find("smolvlm-256m")
    usual = {"mm_processor_kwargs": entry.image_options, "max_num_seqs": 8}
    assert arguments.fingerprinted_arguments(usual, entry) == {}
    for name in ("quantization_config", "mm_processor_kwargs"):
        assert arguments.fingerprinted_arguments(usual | {name: {"a": 1}}, entry) == {
            name: {"a": 1}
        }
