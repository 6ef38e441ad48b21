import asyncio
import math

import pytest

from systemone.engines.scheduling.fair_queue import FairQueue
from systemone.protocol.context import RequestContext


async def order_of(queue, jobs, cancelled=()):
    """Queues (name, slots, cost, context) behind a job that takes every slot."""
    order = []

    async def run(name, *claim):
        async with queue.acquire(*claim):
            order.append(name)
            assert queue.running <= queue.slots
            await asyncio.sleep(0)

    async with queue.acquire(queue.slots, 1, RequestContext()):
        tasks = [(job[0], asyncio.create_task(run(*job))) for job in jobs]
        await asyncio.sleep(0)
        for name, task in tasks:
            if name in cancelled:
                task.cancel()
    await asyncio.gather(*(task for name, task in tasks if name not in cancelled))
    assert queue.running == 0
    return order


@pytest.mark.parametrize(
    ("cancelled", "expected"),
    [([], ["urgent", "small", "huge", "idle"]), (["urgent", "huge"], ["small", "idle"])],
)
def test_one_accounts_jobs_go_by_priority_then_by_size(cancelled, expected):
    jobs = [("idle", 1, 1, 5), ("huge", 4, 900, 0), ("small", 3, 9, 0), ("urgent", 2, 900, -1)]
    jobs = [(*job[:3], RequestContext(priority=job[3])) for job in jobs]
    assert asyncio.run(order_of(FairQueue(4, 10_000), jobs, cancelled)) == expected


def test_a_stream_of_small_jobs_does_not_starve_a_huge_one():
    async def main():
        queue, order = FairQueue(1, 10_000), []

        async def run(name, cost, times):
            for _ in range(times):
                async with queue.acquire(1, cost, RequestContext()):
                    order.append(name)
                    await asyncio.sleep(0)

        await asyncio.gather(*(run("small", 10, 50) for _ in range(3)), run("huge", 200, 1))
        return order.index("huge")

    assert 10 < asyncio.run(main()) < 30


def test_backlogged_accounts_are_served_equal_cost():
    jobs = [("a", 1, 30, RequestContext(account=1))] * 100
    jobs += [("b", 1, 10, RequestContext(account=2))] * 100
    order = asyncio.run(order_of(FairQueue(1, math.inf), jobs))
    for served in range(1, 120):
        assert abs(30 * order[:served].count("a") - 10 * order[:served].count("b")) <= 30


def test_a_new_accounts_job_goes_next_however_long_the_backlog():
    async def main():
        queue, order = FairQueue(1, math.inf), []

        async def run(account, cost):
            async with queue.acquire(1, cost, RequestContext(account=account)):
                order.append(account)
                if len(order) == 20:
                    tasks.append(asyncio.create_task(run(2, 500)))
                await asyncio.sleep(0)

        tasks = [asyncio.create_task(run(1, 10)) for _ in range(50)]
        await asyncio.gather(*tasks)
        return order.index(2)

    assert asyncio.run(main()) == 20


@pytest.mark.parametrize(("may_overtake", "expected"), [(True, [(2, True)]), (False, [])])
def test_only_an_account_with_nothing_running_joins_a_full_batch(may_overtake, expected):
    async def main():
        queue, started = FairQueue(10, 100, may_overtake=may_overtake), []

        async def run(account):
            async with queue.acquire(1, 1, RequestContext(account=account)) as overtook:
                started.append((account, overtook))
                await asyncio.Event().wait()

        async with queue.acquire(1, 100, RequestContext(account=1)):
            tasks = [asyncio.create_task(run(account)) for account in (1, 2, 2)]
            await asyncio.sleep(0.01)
            for task in tasks:
                task.cancel()
        return started

    assert asyncio.run(main()) == expected
