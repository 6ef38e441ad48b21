"""Answers the parts of one request, as many at a time as the engine keeps up with."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from msgspec import structs

from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError

P = TypeVar("P")
T = TypeVar("T")

MIN_WORKERS = 2
FIRST_WORKERS = 4
MAX_WORKERS = 256
# Concurrency grows while a part takes less than this, so that the parts never fill the queue.
TARGET_SECONDS = 1.0
RETRY_SECONDS = 0.1


class FanOut(Generic[P, T]):
    """Each part is admitted and scheduled as a request of its own, under one deadline."""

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
        self._workers = 0
        self._max_workers = MAX_WORKERS
        self._group = asyncio.TaskGroup()

    async def run(self) -> list[T | SystemOneError]:
        """Each part's answer or error. Raises if the server is too busy to answer any."""
        try:
            async with self._group:
                for _ in range(FIRST_WORKERS):
                    self._add_worker()
        except ExceptionGroup as failures:
            first = failures.exceptions[0]
            raise first from first.__cause__
        return [self._outcomes[index] for index in range(len(self._parts))]

    def _add_worker(self) -> None:
        if self._waiting and self._workers < self._max_workers:
            self._workers += 1
            self._group.create_task(self._work())

    async def _work(self) -> None:
        while self._waiting:
            index, started = self._waiting.popleft(), time.monotonic()
            outcome = await self._attempt(self._parts[index], self._deadline - started)
            if not isinstance(outcome, SystemOneError):
                self._any_answered = True
                if time.monotonic() - started < TARGET_SECONDS:
                    self._add_worker()
                elif self._workers > MIN_WORKERS:
                    self._outcomes[index] = outcome
                    break
            elif outcome.code == "OVERLOADED" and (self._workers > 1 or self._any_answered):
                self._waiting.appendleft(index)
                if self._workers > 1:  # the request's other parts may be what fills the queue
                    self._max_workers = self._workers - 1
                    break
                await asyncio.sleep(RETRY_SECONDS)
                continue
            elif self._stop_on_error or (outcome.retry_after and not self._any_answered):
                raise outcome
            self._outcomes[index] = outcome
            await asyncio.sleep(0)  # parts that fail at once must not hold the event loop
        self._workers -= 1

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
