"""Threads for costly work outside the engine, such as parsing, tokenising and decoding images."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from systemone.engines.hardware import usable_cores
from systemone.engines.scheduling.concurrency import detached, uninterrupted
from systemone.engines.scheduling.fair_queue import FairQueue
from systemone.protocol.context import RequestContext

T = TypeVar("T")

MAX_THREADS = 8


class WorkerPool:
    """Accounts share the threads fairly. A job's `cost` is the bytes or pixels that it handles."""

    def __init__(self, threads: int | None = None) -> None:
        # The other half of the cores is for the event loop and the engine.
        threads = threads or min(max(1, usable_cores() // 2), MAX_THREADS)
        self._queue = FairQueue(threads, math.inf)
        # Not the loop's default executor, whose queue is first come, first served.
        self._executor = ThreadPoolExecutor(MAX_THREADS, "worker")

    async def run(self, work: Callable[[], T], cost: int, context: RequestContext) -> T:
        """Returns at once when cancelled; the thread stays taken until its work ends."""
        return await detached(self.run_to_end(work, cost, context))

    async def run_to_end(self, work: Callable[[], T], cost: int, context: RequestContext) -> T:
        """When cancelled after `work` has started, returns only once it has ended."""
        start = partial(asyncio.get_running_loop().run_in_executor, self._executor, work)
        return await self.run_elsewhere(start, cost, context)

    async def run_elsewhere(
        self, start: Callable[[], Awaitable[T]], cost: int, context: RequestContext
    ) -> T:
        """Like `run_to_end`, for work that has a thread of its own, as an engine's images do."""
        async with self._queue.acquire(1, cost, context):
            return await uninterrupted(start())
