"""vLLM and transformers agree on Gemma 4, whose sliding-window layers forget a state's start."""

import shutil

import pytest
from msgspec import structs

from systemone.config.catalog import Source
from systemone.config.loading import load_settings
from systemone.engines.hardware import vllm_device
from systemone.engines.loading import load_engine
from tests.engines.decision_models import (
    SLIDING_WINDOW,
    distance,
    numbered_lines,
    score_ticket,
    small_knowline_31b,
)
from tests.pictures import drawing

pytestmark = [pytest.mark.real, pytest.mark.skipif(not vllm_device(), reason="needs vLLM")]


@pytest.fixture(scope="module")
def entry(tmp_path_factory):
    return small_knowline_31b(tmp_path_factory.mktemp("gemma4"))


@pytest.fixture(scope="module")
def engines(run, entry):
    quick_start = {"kv_cache_memory_bytes": 40 << 20, "skip_mm_profiling": True}
    flags = {"backend.dtype": "float32", "backend.engine_args": quick_start}
    loaded = [
        run(load_engine(entry, load_settings(None, {"backend.engine": name, **flags})))
        for name in ("vllm", "transformers")
    ]
    yield loaded
    for engine in loaded:
        run(engine.close())


@pytest.mark.parametrize("lines", [2, 60])
@pytest.mark.parametrize("colours", [[], ["red", "blue"]], ids=["text", "images"])
def test_the_engines_agree(run, engines, entry, lines, colours):
    state, images = numbered_lines(lines), list(map(drawing, colours))
    ours, theirs = (run(score_ticket(engine, entry, state, images)) for engine in engines)
    assert [it.prompt_tokens for it in ours] == [it.prompt_tokens for it in theirs]
    assert distance(ours, theirs) < 1e-3
    other = (state, images[::-1]) if images else (numbered_lines(lines, first=100), [])
    assert distance(ours, run(score_ticket(engines[1], entry, *other))) > 0.01


def test_a_state_longer_than_the_window_and_a_block_is_shared(run, engines, entry):
    block = engines[0]._llm.vllm_config.cache_config.block_size
    first, *others = run(score_ticket(engines[0], entry, numbered_lines(60, first=500)))
    assert all(result.cached_tokens > 3 * max(block, SLIDING_WINDOW) for result in others)
    assert first.cached_tokens < block


def test_a_checkpoint_without_its_processor_is_served_for_text(run, engines, entry, tmp_path):
    shutil.copytree(entry.source.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "processor_config.json").unlink()
    bare = structs.replace(entry, source=Source(folder=str(tmp_path)), inputs=None)
    engine = run(load_engine(bare, load_settings(None, {"backend.engine": "transformers"})))
    assert not engine.info.sees_images
    assert distance(*(run(score_ticket(it, entry, "Late.")) for it in (engine, engines[0]))) < 1e-3
    run(engine.close())
