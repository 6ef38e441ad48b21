import asyncio

import pytest

from systemone.admission import Pace, Room, Turnstile
from systemone.errors import SystemOneError


def admits(room, amount, priority=0):
    try:
        room.check(amount, priority)
    except SystemOneError:
        return False
    return True


def test_an_empty_room_takes_a_request_of_any_size():
    assert admits(Room(100, "tokens"), 1000)


def test_huge_requests_leave_room_for_small_ones():
    room = Room(100, "tokens")
    with room.hold(45):
        assert (admits(room, 45), admits(room, 5)) == (False, True)
    assert room.taken == 0


def test_an_urgent_request_finds_room_that_others_do_not():
    room = Room(100, "tokens")
    with room.hold(99):
        assert [admits(room, 10, priority) for priority in (1, 0, -1)] == [False, False, True]


def test_the_pace_counts_shared_time_once_and_idle_time_not_at_all():
    pace = Pace(iter([0, 0.1, 0.2, 500, 500.1]).__next__)
    assert pace.tokens_in(1) == float("inf")
    for at_once in (2, 1):
        for _ in range(at_once):
            pace.begin()
        for _ in range(at_once):
            pace.end(40)
    assert pace.tokens_in(2) == pytest.approx(800)


def test_the_pace_follows_an_engine_that_slows_down():
    pace = Pace(iter([0, 1, 1, 301]).__next__)
    for tokens in (30_000, 3_000):
        pace.begin()
        pace.end(tokens)
    assert pace.tokens_in(1) == pytest.approx(10, rel=0.01)


async def order_of(turnstile, requests, cancelled=()):
    """Queue (name, places, tokens, priority) behind a request that fills the engine."""
    order = []

    async def run(name, *claim):
        async with turnstile.turn(*claim):
            order.append(name)
            assert turnstile.running <= turnstile.places
            await asyncio.sleep(0)

    async with turnstile.turn(turnstile.places, 1, 0):
        tasks = {request[0]: asyncio.create_task(run(*request)) for request in requests}
        await asyncio.sleep(0)
        for name in cancelled:
            tasks.pop(name).cancel()
    await asyncio.gather(*tasks.values())
    assert turnstile.running == 0
    return order


@pytest.mark.parametrize(
    ("cancelled", "expected"),
    [([], ["urgent", "small", "huge", "idle"]), (["urgent", "huge"], ["small", "idle"])],
)
def test_turns_go_by_priority_then_by_size(cancelled, expected):
    requests = [("idle", 1, 1, 5), ("huge", 4, 900, 0), ("small", 3, 9, 0), ("urgent", 2, 900, -1)]
    assert asyncio.run(order_of(Turnstile(4, 10_000), requests, cancelled)) == expected


def test_a_stream_of_small_requests_does_not_starve_a_huge_one():
    async def main():
        turnstile, order = Turnstile(1, 10_000), []

        async def run(name, tokens, times):
            for _ in range(times):
                async with turnstile.turn(1, tokens, 0):
                    order.append(name)
                    await asyncio.sleep(0)

        await asyncio.gather(*(run("small", 10, 50) for _ in range(3)), run("huge", 200, 1))
        return order.index("huge")

    assert 10 < asyncio.run(main()) < 30
