"""What a scheduler does for any engine: admit requests, order them fairly, and limit their time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

from msgspec import structs

from systemone.config.settings import Settings
from systemone.engines.base import Capacity
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.scheduling.admission import Budget
from systemone.scheduling.concurrency import together
from systemone.scheduling.fair_queue import FairQueue
from systemone.scheduling.throughput import ThroughputEstimate
from systemone.scheduling.workers import WorkerPool

T = TypeVar("T")


class BaseScheduler:
    def __init__(
        self,
        capacity: Capacity,
        settings: Settings,
        workers: WorkerPool,
        throughput: ThroughputEstimate,
    ) -> None:
        backend = settings.backend
        self._timeout_seconds = backend.timeout_seconds
        self._max_tokens = backend.max_queued_tokens or capacity.queued_tokens
        self._max_wait_seconds = settings.request.total_timeout_seconds / 2
        self.workers = workers
        self.throughput = throughput
        self.tokens = Budget(self._max_tokens, "tokens")
        self.queue = FairQueue(
            backend.max_concurrency or capacity.slots,
            capacity.running_tokens,
            # An engine that runs one request at a time has no batch for another to join.
            may_overtake=capacity.running_tokens > 1,
        )

    @asynccontextmanager
    async def admit(self, tokens: int, context: RequestContext) -> AsyncIterator[None]:
        """Counts the request's tokens as queued, or refuses it."""
        # Cap the queue at what the engine can finish well before the deadline.
        in_time = self.throughput.tokens_in(self._max_wait_seconds)
        self.tokens.size = int(min(self._max_tokens, in_time))
        with self.tokens.hold(tokens, context):
            yield

    @asynccontextmanager
    async def reserve(
        self, slots: int, tokens: int, context: RequestContext
    ) -> AsyncIterator[RequestContext]:
        """Waits for slots in the engine. Yields the context to call the engine with."""
        async with self.queue.acquire(slots, tokens, context) as overtook:
            self.throughput.begin()
            finished = False
            try:
                yield (
                    structs.replace(context, priority=context.priority - 1) if overtook else context
                )
                finished = True
            finally:
                self.throughput.end(tokens, finished=finished)

    async def call_engine(self, calls: Iterable[Awaitable[T]], noun: str) -> list[T]:
        """Makes the calls together, within the time limit of one question or field."""
        try:
            async with asyncio.timeout(self._timeout_seconds):
                return await together(calls)
        except TimeoutError as error:
            raise SystemOneError(
                "BACKEND_TIMEOUT",
                f"a {noun} took over {self._timeout_seconds:g} seconds; "
                "ask less, or raise backend.timeout_seconds",
            ) from error
