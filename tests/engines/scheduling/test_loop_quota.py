import asyncio

from systemone.engines.scheduling.loop_quota import COST_PER_REQUEST, QUANTUM, LoopQuota

QUARTER = QUANTUM // 4 - COST_PER_REQUEST


def started_by_iteration(requests, cancelled=()):
    """Requests of (size, account) arrive together. Gives the indices that start together."""

    async def main():
        quota, started, iterations = LoopQuota(), [], []

        async def run(index):
            await quota.acquire(*requests[index])
            started.append(index)

        tasks = [asyncio.create_task(run(index)) for index in range(len(requests))]
        while not all(task.done() for task in tasks):
            await asyncio.sleep(0)
            iterations.append(started[:])
            started.clear()
            for index in cancelled:
                tasks[index].cancel()
        return iterations

    return asyncio.run(main())


def test_a_backlog_starts_a_quantum_at_a_time_and_another_account_at_once():
    iterations = started_by_iteration([(QUARTER, 1)] * 10 + [(QUARTER, 2)])
    assert [*filter(None, iterations)] == [[0, 1, 2, 3, 10], [4, 5, 6, 7], [8, 9]]


def test_a_body_of_several_quanta_is_paid_for_in_later_iterations():
    iterations = started_by_iteration([(5 * QUANTUM, 1), (1, 1)])
    assert iterations[0] == [0]
    assert iterations.index([1]) >= 5


def test_a_cancelled_request_gives_up_its_turn():
    iterations = started_by_iteration([(QUARTER, 1)] * 9, cancelled=[5])
    assert [*filter(None, iterations)] == [[0, 1, 2, 3], [4, 6, 7, 8]]


def test_an_account_whose_backlog_is_full_is_refused(monkeypatch):
    async def main():
        quota = LoopQuota()
        turns = (quota.acquire(QUARTER, account) for account in [1] * 7 + [2])
        return await asyncio.gather(*turns, return_exceptions=True)

    monkeypatch.setattr("systemone.engines.scheduling.loop_quota.MAX_WAITING", 2)
    assert [it and it.code for it in asyncio.run(main())] == [None] * 6 + ["OVERLOADED", None]
