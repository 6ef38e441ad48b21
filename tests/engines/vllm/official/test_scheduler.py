"""Our scheduler. `Core.finish` checks that each answer was read from its own prompt's cache."""

import itertools
import random
import time

import pytest
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.engine import EngineCoreRequest, FinishReason

from systemone.engines.base import GenerateRequest
from systemone.engines.hardware import GIB
from systemone.engines.vllm.sampling import generate_params
from tests.engines.vllm.official.core import SUFFIX, Core

# On and beside multiples of the unit, of the kernels' 64 tokens, and of a hybrid's block of 576.
LENGTHS = [200, 203, 320, 570, 576, 577, 640, 648, 1152, 1280, 2000, 2048, 3001]
FIRST_TOKENS = itertools.count(1000)


@pytest.fixture(
    scope="module", params=itertools.product(["dense", "hybrid"], ["sync", "async"]), ids="-".join
)
def core(request, models):
    kind, scheduling = request.param
    # A cache so small that it evicts.
    memory = {"kv_cache_memory_bytes": 2 * GIB, "max_model_len": 9000}
    core = Core(models[kind], async_scheduling=scheduling == "async", **memory)
    assert ("Async" in type(core.core.scheduler).__name__) == (scheduling == "async")
    core.is_hybrid = kind == "hybrid"
    return core


def new_state(length):
    return [next(FIRST_TOKENS), *range(length - 1)]


def test_one_question_takes_one_step(core):
    assert [core.ask(new_state(n), 1) for n in LENGTHS] == [[n + SUFFIX] for n in LENGTHS]


@pytest.mark.parametrize("length", LENGTHS)
def test_a_state_is_computed_once_and_then_found_in_the_cache(core, length):
    state, again = new_state(length), SUFFIX + core.core.scheduler.hash_block_size
    steps = core.ask(state, 4)
    assert len(steps) == 1 + core.is_hybrid
    assert sum(steps) <= length + 4 * again
    (step,) = core.ask(state, 1, first=50)
    assert step <= again


def test_a_long_state_is_kept_for_a_later_question(core):
    state = new_state(8000)
    core.ask(state, 1)
    assert sum(core.ask(state, 1, first=50)) < 1200


def test_a_leaders_abort_reaches_its_followers(core):
    names = core.send(new_state(2000), [[1], [2], [3]])
    core.abort(names[:1])
    core.expected.clear()
    assert core.finish() == []


def test_only_the_core_compiles_a_grammar_and_it_reports_a_bad_one(core):
    params = generate_params(GenerateRequest([1], "start: (", 2), None)
    model = core.config.model_config
    tokenizer = cached_tokenizer_from_config(model)
    params.verify(model, None, core.config.structured_outputs_config, tokenizer)
    request = EngineCoreRequest("bad", [1], None, params, None, time.time(), *[None] * 3)
    prepared, wave = core.core.preprocess_add_request(request)
    core.core.add_request(prepared, wave)
    while not prepared.is_finished():
        core.step()
    assert prepared.get_finished_reason() == FinishReason.ERROR
    assert core.finish() == []


def test_a_mixed_load_with_aborts_gets_right_answers_and_leaves_nothing_behind(core):
    chance, states, sent = random.Random(0), [new_state(5000) for _ in range(3)], []
    for _ in range(300):
        # Its state may be any earlier prompt, cut anywhere.
        length = chance.choice([chance.randrange(1, 5000), 64 * chance.randrange(1, 70), *LENGTHS])
        state, cut = chance.choice(states), chance.choice([1, 9, SUFFIX, 700])
        suffixes = [state[length : length + cut] or [1]]
        suffixes += [[n] * cut for n in range(chance.choice([0, 0, 2, 20]))]
        sent.append(core.send(state[:length], suffixes))
        for _ in range(chance.randrange(4)):
            core.step()
        if chance.random() < 0.15:
            core.abort(chance.choice(sent[-3:]))
    core.finish()
    # vLLM refuses this while any request still holds a block.
    assert core.core.scheduler.reset_prefix_cache()
