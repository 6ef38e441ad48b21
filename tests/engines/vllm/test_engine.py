"""What depends on vLLM's internals, on real vLLM: a hybrid model and asynchronous scheduling.

The shared servers cover dense models and synchronous scheduling.
"""

import asyncio
import itertools
from collections import namedtuple

import pytest
from msgspec import structs
from PIL import Image

from systemone.config.loading import load_settings
from systemone.engines.base import GenerateRequest, Prefix, ScoreRequest
from systemone.engines.hardware import vllm_device
from systemone.engines.loading import load_engine
from systemone.engines.supervisor import root_cause
from systemone.engines.vllm.arguments import prepare_environment
from systemone.engines.vllm.warm_up import warm_up
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from tests.engines.decision_models import distance, numbered_lines, score_ticket, small_onejev
from tests.pictures import drawing

pytestmark = [pytest.mark.real, pytest.mark.skipif(not vllm_device(), reason="needs vLLM")]
REQUESTS = [ScoreRequest(list(range(n, 2 * n)), list(range(50, 70))) for n in range(30, 46)]
CONTEXT = RequestContext()
# bfloat16 explains a distance of about 0.01, and another state about 0.3.
TOLERANCE = 0.04


@pytest.fixture(scope="module")
def entry(tmp_path_factory):
    return small_onejev(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def engines(run, entry):
    small_cache = {"backend.engine_args": {"kv_cache_memory_bytes": 40 << 20}}
    ours = load_settings(None, {"backend.engine": "vllm", **small_cache})
    prepare_environment(entry, ours.backend)
    from vllm import AsyncEngineArgs

    create_config = AsyncEngineArgs.create_engine_config

    def create_asynchronous(arguments):
        config = create_config(arguments)
        config.scheduler_config.async_scheduling = True  # the CPU build turns the argument off
        return config

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AsyncEngineArgs, "create_engine_config", create_asynchronous)
        loaded = [
            run(load_engine(entry, settings))
            for settings in (ours, load_settings(None, {"backend.engine": "transformers"}))
        ]
    assert "Async" in loaded[0]._llm.vllm_config.scheduler_config.get_scheduler_cls().__name__
    yield loaded
    for engine in loaded:
        run(engine.close())


def score(engine, start, length=300, requests=REQUESTS[:3], salt=None):
    prefix = Prefix(list(range(start, start + length)))
    return engine.score(prefix, requests, RequestContext(cache_salt=salt))


def computed(results):
    return sum(result.prompt_tokens - result.cached_tokens for result in results)


def test_groups_sent_at_once_each_get_their_own_state(run, engines):
    block = engines[0]._llm.vllm_config.cache_config.block_size
    # Too short to prime; at and before a multiple of the unit; suffixes that cross a block.
    lengths = [5, 200, 207, block - 20]

    async def several(engine):
        return await asyncio.gather(*(score(engine, 1000 + n, n) for n in lengths))

    ours, theirs = (run(several(engine)) for engine in engines)
    assert max(map(distance, ours, theirs)) < TOLERANCE
    assert distance(ours[1], theirs[2]) > 0.2


@pytest.mark.parametrize("colours", [[], ["red", "blue"]], ids=["text", "images"])
def test_the_engines_agree_on_a_state_longer_than_a_block(run, engines, entry, colours):
    block = engines[0]._llm.vllm_config.cache_config.block_size
    state, images = numbered_lines(block // 7), list(map(drawing, colours))
    ours, theirs = (run(score_ticket(engine, entry, state, images)) for engine in engines)
    assert [it.prompt_tokens for it in ours] == [it.prompt_tokens for it in theirs]
    assert all(result.cached_tokens > block for result in ours[1:])
    assert distance(ours, theirs) < TOLERANCE
    other = run(score_ticket(engines[1], entry, numbered_lines(block // 7, first=900), images))
    assert distance(ours, other) > TOLERANCE


def test_the_engines_agree_where_the_images_decide_the_answer(run, engines, entry):
    def about(engine, colour):
        return run(score_ticket(engine, entry, "", [Image.new("RGB", (300, 400), colour)]))

    ours, theirs = (about(engine, "red") for engine in engines)
    assert distance(ours, theirs) < TOLERANCE < distance(ours, about(engines[1], "blue"))


@pytest.mark.parametrize("length", [303, 2007])
def test_the_state_is_computed_once_and_then_found_in_the_cache(run, engines, length):
    suffixes = sum(len(request.suffix) for request in REQUESTS)
    results = run(score(engines[0], 4000 + length, length, REQUESTS))
    assert length + suffixes <= computed(results) <= 1.2 * (length + suffixes)
    assert computed(run(score(engines[0], 4000 + length, length))) < 150


def test_a_state_is_not_primed_where_that_saves_too_little(run, engines):
    results = run(score(engines[0], 9000, 100, REQUESTS[:2]))
    assert [result.cached_tokens for result in results] == [0, 0]


def test_generation_shares_its_state_too(run, engines):
    requests = [GenerateRequest([n] * 9, "start: /[0-9]{2}/", 4) for n in (5, 6, 7)]
    results = run(engines[0].generate(Prefix(list(range(700, 1000))), requests, CONTEXT))
    assert [len(result.text) for result in results] == [2, 2, 2]
    assert computed(run(score(engines[0], 700, requests=REQUESTS[:1]))) < 50


def test_a_bad_grammar_fails_alone(run, engines):
    with pytest.raises(SystemOneError, match=r"Grammar error|without an answer"):
        run(engines[0].generate(Prefix([7]), [GenerateRequest([5], "start: (", 4)], CONTEXT))
    assert run(score(engines[0], 0, 10))


def test_a_salt_keeps_caches_apart(run, engines):
    run(score(engines[0], 5000, salt="a"))
    again = [run(score(engines[0], 5000, 300, REQUESTS[:1], salt)) for salt in ("a", "b", None)]
    assert [result.cached_tokens > 0 for (result,) in again] == [True, False, False]


def test_whole_prompts_give_the_same_answers_as_groups(run, engines, monkeypatch):
    ungrouped = structs.replace(engines[0]._started, takes_prefix_groups=False)
    monkeypatch.setattr(engines[0], "_started", ungrouped)
    assert distance(*(run(score(engine, 8000, 60)) for engine in engines)) < TOLERANCE


@pytest.mark.parametrize("beside_labels", [False, True])
def test_the_likeliest_tokens_are_those_of_transformers(run, engines, beside_labels):
    likeliest = ScoreRequest(REQUESTS[0].suffix, [], top=5)
    first = REQUESTS[1] if beside_labels else ScoreRequest(REQUESTS[1].suffix, [], top=3)
    ours, theirs = (run(score(engine, 8500, 60, [first, likeliest])) for engine in engines)
    found = ours[1]
    assert len(found.tokens) in ((1, 5) if beside_labels else (5,))
    # By value, since rounding may swap two tokens that are about as likely.
    (named,) = run(score(engines[1], 8500, 60, [ScoreRequest(likeliest.suffix, found.tokens)]))
    for expected in (named.logprobs, theirs[1].logprobs[: len(found.tokens)]):
        assert found.logprobs == pytest.approx(expected, abs=0.25)
    assert distance(ours[:1], theirs[:1]) < TOLERANCE


@pytest.mark.parametrize("generates", [True, False])
def test_an_abort_at_any_point_leaves_nothing_behind(run, engines, monkeypatch, generates):
    """After one request, generations are an incomplete group, and questions wait for a primer."""
    llm, start = engines[0]._llm, 6000 + generates
    add_request, requests = llm.add_request, [GenerateRequest([5], "start: /[0-9]/", 2)] * 3

    async def add_then_hang_up(*arguments, **options):
        await add_request(*arguments, **options)
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    def send():
        prefix = Prefix(list(range(start, start + 300)))
        return (
            engines[0].generate(prefix, requests, CONTEXT)
            if generates
            else score(engines[0], start)
        )

    with monkeypatch.context() as patch:
        patch.setattr(llm, "add_request", add_then_hang_up)
        with pytest.raises(asyncio.CancelledError):
            run(send())
    assert llm.output_processor.get_num_unfinished_requests() == 0
    assert distance(*(run(score(engine, start)) for engine in engines)) < TOLERANCE
    # vLLM refuses this while any request still holds a block.
    assert run(llm.reset_prefix_cache())


def test_a_rebuilt_request_keeps_its_adapter_and_hashes_like_a_whole_one(engines):
    from vllm import SamplingParams
    from vllm.lora.request import LoRARequest
    from vllm.utils.hashing import sha256
    from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
    from vllm.v1.request import Request

    from systemone.engines.vllm.scheduler import PrefixGroupScheduler

    def request(*tokens):
        hasher, params = get_request_block_hasher(8, sha256), SamplingParams(max_tokens=1)
        return Request("id", list(tokens), params, None, lora_request=adapter, block_hasher=hasher)

    init_none_hash(sha256)
    adapter = LoRARequest("adapter", 1, "folder")
    scheduler = object.__new__(PrefixGroupScheduler)
    scheduler.hash_block_size = 8
    rebuilt = scheduler._branch(request(*range(50)), 30, "other", [7] * 20, SamplingParams())
    assert rebuilt.lora_request is adapter
    assert rebuilt.block_hashes == request(*range(30), *[7] * 20).block_hashes


@pytest.mark.parametrize("index", [0, 1], ids=["vllm", "transformers"])
def test_an_image_that_the_processor_cannot_take_is_the_callers_fault(run, engines, index):
    engine = engines[index]
    with pytest.raises(SystemOneError, match="aspect ratio") as raised:
        run(engine.encode_images(engine.chat.frame(1).head, [Image.new("RGB", (3000, 1))]))
    assert raised.value.code == "INVALID_REQUEST"


def test_a_core_that_computes_is_alive_however_long_its_step_is(run, engines, monkeypatch):
    async def ping(*, busy):
        pinged, starts = asyncio.ensure_future(engines[0].ping()), itertools.count(10_000)
        await asyncio.wait([pinged], timeout=1)
        while busy and not pinged.done() and (start := next(starts)) < 11_000:
            await score(engines[0], start, 1000)
        return not pinged.cancel() and pinged.result() is None

    monkeypatch.setattr(engines[0]._llm, "is_sleeping", lambda: asyncio.Event().wait())
    assert [run(ping(busy=busy)) for busy in (False, True)] == [False, True]


def test_the_warm_up_that_a_gpu_gets_runs(run, engines):
    run(warm_up(engines[0], max_labels=4))
    assert engines[0]._llm.output_processor.get_num_unfinished_requests() == 0


def test_a_core_that_crashes_gives_its_own_exception_as_the_root_cause(run, engines, monkeypatch):
    """This ends the engine, so it comes last."""
    from systemone.engines.vllm import engine

    monkeypatch.setattr(engine, "PrefixGroup", lambda *_: namedtuple("Short", "followers")([]))
    with pytest.raises(SystemOneError, match="the engine stopped") as failed:
        run(score(engines[0], 0, requests=REQUESTS[:1]))
    with pytest.raises(Exception, match="not enough values to unpack"):
        run(engines[0].ping())
    assert "ValueError: not enough values to unpack" in root_cause(failed.value)
