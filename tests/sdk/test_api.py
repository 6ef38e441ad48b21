"""The Python API in process, on the fake engine."""

import asyncio
import functools
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import systemone
from systemone import AsyncSystemOne, Choice, Noul, SetupError, SystemOne, SystemOneError
from systemone.sdk import backends
from systemone.service.local import Local
from systemone.service.service import Service
from tests.fakes import FakeEngine, byte_chat, favouring
from tests.pictures import drawing, inline, saved
from tests.servers import wait_until

TEAM = {"team": Choice(instructions="Who?", criteria={"billing": None, "shipping": "parcels"})}


@pytest.fixture
def engines(monkeypatch):
    """Each engine that was loaded."""
    loaded = []

    async def load(entry, settings):
        loaded.append(FakeEngine(byte_chat(entry.prompt)))
        loaded[-1].logprobs = favouring("shipping")
        return loaded[-1]

    monkeypatch.setattr(backends, "Service", functools.partial(Service, load_engine=load))
    return loaded


def test_typed_questions_and_dicts_get_typed_answers(engines):
    with SystemOne("fake/fake") as one:
        response = one.decide({"name": "Zoë"}, TEAM | {"late": {"type": "noul"}})
        assert [card.name for card in one.models()] == ["fake"]
    assert response.answers["team"].choice == "shipping"
    assert isinstance(response.answers["late"], systemone.NoulAnswer)
    assert "Zoë" in engines[0].prompts[-1]


def test_threads_share_one_model_that_loads_with_the_first_question(engines):
    one = SystemOne("fake/fake")
    assert engines == []
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda number: one.decide(str(number), TEAM), range(32)))
    one.close()
    assert {response.answers["team"].choice for response in responses} == {"shipping"}
    assert len(engines) == 1
    with pytest.raises(RuntimeError, match="closed"):
        one.decide("", TEAM)


def test_the_blocking_api_works_inside_a_running_loop_as_in_a_notebook(engines):
    async def cell():
        with SystemOne("fake/fake") as one:
            return one.decide("", TEAM)

    assert asyncio.run(cell()).answers["team"].choice == "shipping"


def test_more_calls_than_the_queue_holds_wait_their_turn(engines, monkeypatch):
    monkeypatch.setenv("SYSTEMONE_BACKEND_MAX_QUEUED_TOKENS", "2000")

    async def many():
        async with AsyncSystemOne("fake/fake") as one:
            return await asyncio.gather(*(one.decide(str(n), TEAM) for n in range(40)))

    assert [response.answers["team"].choice for response in asyncio.run(many())] == [
        "shipping"
    ] * 40


def test_an_image_may_be_a_path_bytes_base64_or_pillows(engines, tmp_path):
    (tmp_path / "disc.png").write_bytes(saved(drawing()))
    forms = [tmp_path / "disc.png", saved(drawing()), inline(drawing()), drawing()]
    with SystemOne("fake/fake") as one:
        one.decide("", TEAM, images=forms)
    assert [image.tobytes() for image in engines[0].images] == [drawing().tobytes()] * 4


@pytest.mark.parametrize(
    ("state", "questions", "message"),
    [
        ({"load": math.nan}, TEAM, "state.load: use a finite number"),
        ({"when": object()}, TEAM, "cannot be written as JSON"),
        (b"text", TEAM, "holds bytes; decode text to a str"),
        ({"lines": [bytearray(b"text")]}, TEAM, "holds bytes"),
        ({"lines": {b"text"}}, TEAM, "holds bytes"),
        ({b"key": "text"}, TEAM, "not bytes"),
        ("", {"fine": Noul(instructions=memoryview(b"Is it?"))}, "holds bytes"),
        ("", {"team": Choice(criteria={})}, "questions.team.criteria"),
        ("\ud83d", {"fine": Noul()}, "surrogate"),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(engines, state, questions, message):
    with pytest.raises(SystemOneError, match=message) as caught:
        SystemOne("fake/fake").decide(state, questions)
    assert (caught.value.code, engines) == ("INVALID_REQUEST", [])


def test_an_unknown_model_gets_the_nearest_name():
    with pytest.raises(SetupError, match="did you mean `SmolVLM-500M-Instruct`"):
        SystemOne("SmolVLM-500M-Instrct")


def test_every_public_name_exists():
    assert all(getattr(systemone, name) for name in systemone.__all__)


def test_calls_that_wait_at_close_fail_and_do_not_load_the_model_again(engines):
    async def close_early():
        async with AsyncSystemOne("fake/fake") as one:
            engines[0].paused = True
            calls = [asyncio.create_task(one.decide(str(n), TEAM)) for n in range(300)]
            while not engines[0].running:
                await asyncio.sleep(0.01)
        return await asyncio.gather(*calls, return_exceptions=True)

    outcomes = asyncio.run(close_early())
    assert len(engines) == 1
    assert {outcome.code for outcome in outcomes} == {"BACKEND_UNAVAILABLE"}


def test_closing_frees_the_threads_that_wait(monkeypatch):
    began, outcomes = threading.Event(), []

    async def never(self, body):
        began.set()
        await asyncio.sleep(3600)

    def ask():
        try:
            one.decide("", TEAM)
        except RuntimeError as error:
            outcomes.append(str(error))

    monkeypatch.setattr(Local, "answer", never)
    one = SystemOne("fake/fake")
    threading.Thread(target=ask, daemon=True).start()
    began.wait(60)
    one.close()
    assert "closed" in wait_until(lambda: outcomes, 10)[0]


def test_close_frees_the_engine_even_during_a_health_check(engines):
    one, pinged = SystemOne("fake/fake"), threading.Event()
    one.decide("", TEAM)

    async def slow_ping(engine):
        pinged.set()
        await asyncio.sleep(3600)

    engines[0].ping = functools.partial(slow_ping, engines[0])
    engine = weakref.ref(engines.pop())
    assert pinged.wait(60)
    one.close()
    assert engine() is None


def test_a_model_in_process_serves_one_event_loop_after_another(engines):
    one = AsyncSystemOne("fake/fake")

    async def decide_thrice():
        return await asyncio.gather(*(one.decide("", TEAM) for _ in range(3)))

    for _ in range(2):
        assert {it.answers["team"].choice for it in asyncio.run(decide_thrice())} == {"shipping"}
    asyncio.run(one.close())
