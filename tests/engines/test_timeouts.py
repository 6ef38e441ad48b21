import asyncio

import pytest

from systemone.engines.timeouts import Timeouts


async def wait(timeouts, seconds):
    with timeouts.after(seconds):
        await asyncio.Event().wait()


def test_each_block_expires_at_its_own_time_in_whatever_order_they_began():
    async def main():
        timeouts = Timeouts()
        tasks = [asyncio.create_task(wait(timeouts, it)) for it in (3600, 0.03, 0.01)]
        await asyncio.wait(tasks[1:])
        assert not tasks[0].done()
        timeouts.expire_all()
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        assert {type(error) for error in errors} == {TimeoutError}
        with pytest.raises(TimeoutError):  # the timer is set again
            await wait(timeouts, 0)

    asyncio.run(main())


def test_a_block_that_has_ended_is_left_alone():
    async def main():
        timeouts = Timeouts()
        with timeouts.after(0):
            pass
        with pytest.raises(TimeoutError):
            await asyncio.create_task(wait(timeouts, 0.01))
        assert not asyncio.current_task().cancelling()

    asyncio.run(main())


def test_a_cancellation_from_elsewhere_is_not_taken_for_a_timeout():
    async def main():
        timeouts = Timeouts()
        task = asyncio.create_task(wait(timeouts, 3600))
        await asyncio.sleep(0)
        timeouts.expire_all()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
