import asyncio

import pytest

from systemone.engines.scheduling import bulk


def run(work, count, limit):
    """The results of `work` for each number up to `count`."""
    numbers = iter(range(count))

    def next_job():
        return None if (number := next(numbers, None)) is None else (1, work(number))

    async def collect():
        return [result async for result in bulk.Bulk(limit).run(next_job)]

    return asyncio.run(collect())


def test_a_slow_job_keeps_its_place_and_only_so_many_go_ahead_of_it(monkeypatch):
    monkeypatch.setattr(bulk, "MAX_JOBS_AHEAD", 5)
    finished = []

    async def work(number):
        for _ in range(100 if number == 0 else 0):
            await asyncio.sleep(0)
        finished.append(number)
        return number

    assert run(work, 7, limit=2) == [*range(7)]
    assert finished == [1, 2, 3, 4, 0, 5, 6]


def test_no_job_starts_after_one_has_raised():
    started = []

    async def work(number):
        started.append(number)
        for _ in range(100 if number == 0 else 0):
            await asyncio.sleep(0)
        return 1 / (number - 1)

    with pytest.raises(ZeroDivisionError):
        run(work, 7, limit=2)
    assert started == [0, 1]


def test_the_limit_follows_the_latency_within_its_bounds():
    limits, limited = [], bulk.Bulk()
    limited.max_limit = 4
    for is_quick in [True] * 4 + [False] * 3:
        limited.count_answer(is_quick)
        limits.append(limited.limit)
    assert limits == [2, 3, 4, 4, 3, 2, 2]
