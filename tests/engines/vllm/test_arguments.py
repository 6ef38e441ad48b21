"""What vLLM is started with on a GPU. These tests need neither a GPU nor vLLM."""

import importlib.util
import os
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines.vllm import arguments, child
from systemone.engines.vllm.warm_up import label_counts
from systemone.tools.bench.models import MODEL_SHAPES
from tests.machines import card, describe, save_model

ENTRY = load_catalog().find("qwen3-4b")


@pytest.fixture
def on_gpu(monkeypatch, tmp_path):
    def engine_arguments(gib=80, settings=None, capability=(9, 0), shape="qwen3-4b", **given):
        describe(monkeypatch, card(gib, capability=capability))
        config = SimpleNamespace(get_text_config=SimpleNamespace)
        folder = save_model(tmp_path, **MODEL_SHAPES[shape])
        checkpoint = Mock(processor=None, context_tokens=32_768, config=config, folder=folder)
        settings = load_settings(None, {"backend.engine_args": given, **(settings or {})})
        arguments.prepare_environment(ENTRY, settings.backend)
        return arguments.engine_arguments(checkpoint, ENTRY, settings)

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setitem(sys.modules, "flashinfer", Mock(__spec__=Mock()))
    return engine_arguments


def test_the_limits_fit_the_card_or_the_engines_share_of_it(on_gpu):
    tokens = [
        found["max_num_batched_tokens"]
        for found in (
            on_gpu(15),
            on_gpu(24),
            on_gpu(80),
            on_gpu(80, gpu_memory_utilization=0.2),
            on_gpu(40, {"model": ["a/b", "c/d"]}),
        )
    ]
    assert tokens == [4096, 8192, 16_384, 4096, 4096]
    assert "gpu_memory_utilization" not in on_gpu(80, {"model": ["qwen3-4b", "minilm"]})


def test_a_hybrid_model_gets_no_more_sequences_than_have_room_for_their_states(on_gpu):
    assert [on_gpu(gib, shape="qwen3.5-4b")["max_num_seqs"] for gib in (12, 24)] == [56, 256]


@pytest.mark.parametrize(
    ("capability", "deterministic", "backend"),
    [
        ((9, 0), True, None),
        ((10, 0), False, None),
        ((10, 0), True, "TRITON_ATTN"),
        ((12, 0), False, "TRITON_ATTN"),
    ],
)
def test_triton_replaces_flash_attention_2_where_that_is_only_ptx(
    on_gpu, capability, deterministic, backend
):
    settings = {"backend.deterministic": deterministic}
    assert on_gpu(80, settings, capability).get("attention_backend") == backend
    own = on_gpu(80, settings, capability, attention_config={"backend": "FLASH_ATTN"})
    assert "attention_backend" not in own


def test_cuda_graphs_cover_a_document_unless_the_user_sizes_them(on_gpu):
    assert on_gpu(15)["compilation_config"]["max_prefill_cudagraph_capture_tokens"] > 3000
    own = {"cudagraph_capture_sizes": [1, 2]}
    assert on_gpu(compilation_config=own)["compilation_config"] == own


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", ["hf_overrides", "compilation_config", "additional_config"])
def test_a_users_keys_are_added_to_ours(on_gpu, name, deterministic):
    settings = {"backend.deterministic": deterministic}
    ours = on_gpu(80, settings)[name]
    assert ours
    assert on_gpu(80, settings, **{name: {"key": 1}})[name] == ours | {"key": 1}


def test_flashinfer_looks_uninstalled(on_gpu):
    assert on_gpu(download_dir="/flashinfer")["additional_config"] == {
        "gdn_prefill_backend": "triton"
    }
    assert importlib.util.find_spec("flashinfer") is None
    assert os.environ["VLLM_USE_FLASHINFER_SAMPLER"] == "0"
    assert child.NO_FLASHINFER_VARIABLE in os.environ


def test_flashinfer_stays_where_it_is_asked_for(on_gpu):
    assert "additional_config" not in on_gpu(attention_backend="FLASHINFER")
    assert "additional_config" not in on_gpu(kernel_config={"moe_backend": "flashinfer_cutlass"})
    assert importlib.util.find_spec("flashinfer")


def test_the_warm_up_covers_every_variant_of_the_logprob_kernels():
    def variant(count):
        """vLLM's `PADDED_COLS` and `TOPK_BLOCK_SIZE`, and Triton's test for a multiple of 16."""
        padded = [next(2**p for p in range(10) if 2**p >= n) for n in (count, count + 1)]
        return (*padded, (count + 1) % 16 == 0)

    warmed = list(map(variant, label_counts(256)))
    assert sorted(warmed) == sorted(set(map(variant, range(1, 257))))
