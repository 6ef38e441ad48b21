"""What vLLM makes of our arguments on each card, and each way in which we depend on its insides."""

import json
import subprocess
import sys

import pytest
import torch
from vllm.config.model import _FLOAT16_NOT_SUPPORTED_MODELS
from vllm.v1.attention import selector
from vllm.v1.attention.backends.fa_utils import get_flash_attn_version

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines.hardware import GIB
from systemone.engines.preflight.placement import NEVER_FLOAT16, place
from systemone.engines.preflight.size import size_in
from tests.engines.vllm.official.core import FAKE, Core

KERNELS = {
    "t4": "TRITON_ATTN",
    "h100": "FLASH_ATTN 3",
    "b200": "FLASH_ATTN 4",
    "rtx5090": "TRITON_ATTN",
}


def attention_kernels(core):
    """Of the language model and of the vision tower."""
    names = set()
    for layer in core.worker.model.modules():
        if backend := getattr(layer, "attn_backend", None):
            name = backend.get_name() if isinstance(backend, type) else backend.name
            version = get_flash_attn_version(head_size=getattr(layer, "head_size", None))
            names.add(f"{name} {version}" if name == "FLASH_ATTN" else name)
    return names - {"TORCH_SDPA"}


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_the_engine_is_as_predicted_and_its_kernels_are_built_for_the_card(card, models, kind):
    core = Core(models[kind])
    config, size = core.config, size_in(models[kind])
    placement = place(load_catalog().find(str(models[kind])), load_settings(None), size)
    assert attention_kernels(core) == {KERNELS[card]}
    assert str(config.model_config.dtype) == f"torch.{placement.dtype}"
    assert config.model_config.head_dtype == torch.float32
    assert config.scheduler_config.async_scheduling
    assert max(config.compilation_config.cudagraph_capture_sizes) >= 4096
    if kind == "hybrid":
        group = core.worker.cache.kv_cache_groups[0]
        block = sum(spec.page_size_bytes for spec in group.kv_cache_specs.values())
        assert block <= size.state_block_bytes(2) < 1.1 * block
        assert {
            getattr(it, "gdn_prefill_backend", "triton") for it in core.worker.model.modules()
        } == {"triton"}


def test_a_hybrid_model_has_a_block_for_each_sequence_in_a_small_cache(models):
    config = Core(models["hybrid"], kv_cache_memory_bytes=GIB).config
    assert 16 <= config.scheduler_config.max_num_seqs <= config.cache_config.num_gpu_blocks


def test_deterministic_has_batch_invariant_kernels_down_to_the_head(card, models, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    monkeypatch.setenv("VLLM_USE_BREAKABLE_CUDAGRAPH", "0")  # or vLLM sets it, for later tests too
    core = Core(models["dense"], {"backend.deterministic": True})
    assert attention_kernels(core) == {"FLASH_ATTN 3" if card == "h100" else "TRITON_ATTN"}
    assert "torch/library.py" not in (registered := torch._C._dispatch_dump("aten::mm.dtype"))
    assert "systemone/engines/vllm/child.py" in registered


def test_vllm_would_choose_flashinfer_if_it_were_not_hidden(card, models, monkeypatch):
    if card != "b200":
        pytest.skip("other kernels come first on this card")
    selector._cached_get_attn_backend.cache_clear()
    monkeypatch.delitem(sys.modules, "flashinfer")
    with pytest.raises(RuntimeError) as raised:  # its layers allocate on the card at once
        Core(models["dense"])
    selector._cached_get_attn_backend.cache_clear()
    assert any(str(entry.path).endswith("flashinfer.py") for entry in raised.traceback)


def test_we_know_the_models_that_vllm_keeps_out_of_float16():
    assert set(_FLOAT16_NOT_SUPPORTED_MODELS) == NEVER_FLOAT16


SCRIPT = """
import sys
from prometheus_client import REGISTRY
from systemone import Noul, SystemOne

print("the script runs")
with SystemOne(model=sys.argv[1]) as one:
    print(*one.decide("A long state. " * 200, {it: Noul(instructions=it) for it in "abc"}).answers)
    labels = {"model_name": "qwen3.5-4b", "engine": "0"}
    print(REGISTRY.get_sample_value("vllm:num_requests_running", labels))
"""


def test_a_script_without_a_main_guard_runs_once_and_gets_answers(
    card, models, tmp_path, monkeypatch
):
    if card != "h100":
        pytest.skip("one card is enough")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("SYSTEMONE_BACKEND_ENGINE_ARGS", json.dumps(FAKE))
    done = subprocess.run(
        [sys.executable, script, models["hybrid"]], capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["the script runs", "a b c", "0.0"], done.stderr
    assert "the script runs" not in done.stderr
