"""What leans on vLLM's internals, on real vLLM, with a sliding-window model."""

import asyncio

import pytest

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines.base import Prefix, ScoreRequest
from systemone.engines.hardware import vllm_device
from systemone.engines.loading import load_engine
from systemone.protocol.context import RequestContext

pytestmark = [pytest.mark.real, pytest.mark.skipif(not vllm_device(), reason="needs vLLM")]
REQUESTS = [ScoreRequest([100 + n] * n, [49, 50, 51]) for n in range(1, 9)]


@pytest.fixture(scope="module")
def run():
    with asyncio.Runner() as runner:
        yield lambda work: runner.run(asyncio.wait_for(work, 900))


@pytest.fixture(scope="module")
def engines(run, sliding_model):
    entry = load_catalog().find(str(sliding_model))
    loaded = [
        run(
            load_engine(
                entry, load_settings(None, {"backend.engine": name, "backend.dtype": "float32"})
            )
        )
        for name in ("vllm", "transformers")
    ]
    yield loaded
    for engine in loaded:
        run(engine.close())


def score(engine, start, length=300, salt=None):
    return engine.score(
        Prefix(list(range(start, start + length))), REQUESTS, RequestContext(cache_salt=salt)
    )


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.logprobs == pytest.approx(other.logprobs, abs=1e-3)


@pytest.mark.parametrize("length", [5, 64, 300])
def test_prefix_groups_sent_at_once_each_get_their_own_state(run, engines, length):
    async def several(engine):
        return await asyncio.gather(*(score(engine, start, length) for start in (1000, 2000, 3000)))

    for ours, theirs in zip(*(run(several(engine)) for engine in engines), strict=True):
        assert_same(ours, theirs)


def test_only_the_states_last_block_is_computed_again(run, engines):
    assert all(result.cached_tokens >= 300 - 32 for result in run(score(engines[0], 4000)))


def test_a_salt_keeps_caches_apart(run, engines):
    async def cached(salt):
        prefix = Prefix(list(range(5000, 5300)))
        (result,) = await engines[0].score(prefix, REQUESTS[:1], RequestContext(cache_salt=salt))
        return result.cached_tokens > 0

    run(score(engines[0], 5000, salt="a"))
    assert [run(cached(salt)) for salt in ("a", "b", None)] == [True, False, False]


@pytest.mark.parametrize("submitted", [2, 5, len(REQUESTS) + 1])
def test_an_abort_at_any_point_leaves_nothing_behind(run, engines, monkeypatch, submitted):
    llm, added = engines[0]._llm, []
    add_request = llm.add_request

    async def add_then_hang_up(*arguments, **options):
        added.append(await add_request(*arguments, **options))
        if len(added) == submitted:
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        return added[-1]

    with monkeypatch.context() as patch:
        patch.setattr(llm, "add_request", add_then_hang_up)
        with pytest.raises(asyncio.CancelledError):
            run(score(engines[0], 6000 + submitted))
    assert llm.output_processor.get_num_unfinished_requests() == 0
    assert_same(*(run(score(engine, 6000 + submitted)) for engine in engines))
    # vLLM refuses this while any request still holds a block.
    assert run(llm.reset_prefix_cache())
