"""Answers many states, as many at a time as the engine keeps up with.

`Bulk` does so for the parts of one request, for `decide_many`, and for the rows of a table.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from msgspec import structs

from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError

P = TypeVar("P")
T = TypeVar("T")

MIN_IN_FLIGHT, MAX_IN_FLIGHT = 2, 256
# The limit grows while a state takes less than this, so that those of a slow model do not time out.
TARGET_SECONDS = 2.0
# How many later jobs may start while one is unfinished. Their results wait in memory.
MAX_JOBS_AHEAD = 1024
# The parts of a request start with several, and must never fill the server's queue.
FIRST_PARTS, PART_TARGET_SECONDS = 4, 1.0
RETRY_SECONDS = 0.1

# How many states it answers, and the work.
Job: TypeAlias = tuple[int, Coroutine[Any, Any, T]]


class Bulk:
    """Runs jobs under a limit on the states in flight, which follows their latency."""

    def __init__(self, first: int = 1, fixed: int | None = None) -> None:
        """The limit is `first` until a state has been answered. After that it may be `fixed`."""
        self.limit, self.max_limit, self.in_flight = first, MAX_IN_FLIGHT, 0
        self._fixed = fixed

    def count_answer(self, is_quick: bool) -> None:
        wanted = max(self.limit + (1 if is_quick else -1), MIN_IN_FLIGHT)
        self.limit = self._fixed or min(wanted, self.max_limit)

    async def run(self, next_job: Callable[[], Job[T] | None]) -> AsyncGenerator[T]:
        """Yields the results in the order in which the jobs started.

        `next_job` is called whenever there is room, and gives None if it has nothing to start now.
        No job starts after one has raised. Closing the generator cancels the rest.
        """
        started: deque[asyncio.Task[T]] = deque()
        changed, has_failed = asyncio.Event(), False

        def finish(states: int, task: asyncio.Task[T]) -> None:
            nonlocal has_failed
            has_failed = has_failed or task.cancelled() or task.exception() is not None
            self.in_flight -= states
            changed.set()

        try:
            while True:
                while started and started[0].done():
                    yield started.popleft().result()
                while self.in_flight < self.limit and len(started) < MAX_JOBS_AHEAD:
                    if has_failed or (job := next_job()) is None:
                        break
                    self.in_flight += job[0]
                    started.append(asyncio.create_task(job[1]))
                    started[-1].add_done_callback(partial(finish, job[0]))
                if not started and not self.in_flight:
                    return
                changed.clear()
                await changed.wait()
        finally:
            for task in started:
                task.cancel()
            await asyncio.gather(*started, return_exceptions=True)


class FanOut(Generic[P, T]):
    """Each part of a request is admitted and scheduled as one of its own, under one deadline."""

    def __init__(
        self,
        answer: Callable[[P, RequestContext], Awaitable[T]],
        parts: Sequence[P],
        context: RequestContext,
        *,
        stop_on_error: bool = False,
    ) -> None:
        self._answer = answer
        self._parts = parts
        self._context = context
        self._stop_on_error = stop_on_error
        self._deadline = time.monotonic() + context.timeout_seconds
        self._waiting = deque(range(len(parts)))
        self._outcomes: dict[int, T | SystemOneError] = {}
        self._any_answered = False
        self._bulk = Bulk(FIRST_PARTS)

    async def run(self) -> list[T | SystemOneError]:
        """Each part's answer or error. Raises if the server is too busy to answer any."""
        async with aclosing(self._bulk.run(self._next_job)) as jobs:
            async for _ in jobs:
                pass
        return [self._outcomes[index] for index in range(len(self._parts))]

    def _next_job(self) -> Job[None] | None:
        return (1, self._work(self._waiting.popleft())) if self._waiting else None

    async def _work(self, index: int) -> None:
        bulk, started = self._bulk, time.monotonic()
        outcome = await self._attempt(self._parts[index], self._deadline - started)
        if not isinstance(outcome, SystemOneError):
            self._any_answered = True
            bulk.count_answer(time.monotonic() - started < PART_TARGET_SECONDS)
        elif outcome.code == "OVERLOADED" and (bulk.in_flight > 1 or self._any_answered):
            if bulk.in_flight > 1:  # the request's other parts may be what fills the queue
                bulk.limit = bulk.max_limit = max(1, min(bulk.limit, bulk.in_flight) - 1)
            else:
                await asyncio.sleep(RETRY_SECONDS)
            return self._waiting.appendleft(index)
        elif self._stop_on_error or (outcome.retry_after and not self._any_answered):
            raise outcome
        self._outcomes[index] = outcome

    async def _attempt(self, part: P, seconds: float) -> T | SystemOneError:
        try:
            if seconds > 0:
                timed = structs.replace(self._context, timeout_seconds=seconds)
                return await self._answer(part, timed)
        except SystemOneError as error:
            if error.code != "REQUEST_TIMEOUT":
                return error
        limit = self._context.timeout_seconds
        message = f"the request took over its {limit:g} seconds; ask less, or allow longer"
        return SystemOneError("REQUEST_TIMEOUT", message)
