"""What a scheduler does for any engine: admit requests, order them fairly, and limit their time."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from msgspec import Struct, structs

from systemone.config.settings import Settings
from systemone.engines.base import Capacity
from systemone.engines.scheduling.admission import Budget, Hold
from systemone.engines.scheduling.concurrency import together
from systemone.engines.scheduling.fair_queue import FairQueue
from systemone.engines.scheduling.throughput import ThroughputEstimate
from systemone.engines.scheduling.workers import WorkerPool
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError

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

    def admit(self, tokens: int, context: RequestContext) -> Hold:
        """For a `with` block, which counts the request's tokens as queued or refuses it."""
        self.tokens.size = int(min(self._max_tokens, self._tokens_in_time()))
        return self.tokens.hold(tokens, context)

    def _tokens_in_time(self) -> float:
        """What the engine can finish well before the deadline."""
        return self.throughput.tokens_in(self._max_wait_seconds)

    def reserve(self, slots: int, tokens: int, context: RequestContext) -> "Reservation":
        """For an `async with` block, which waits for slots in the engine and holds them."""
        return Reservation(self, slots, tokens, context)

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


class Reservation(Struct):
    scheduler: BaseScheduler
    slots: int
    tokens: int
    context: RequestContext

    async def __aenter__(self) -> RequestContext:
        """Returns the context to call the engine with."""
        context = self.context
        overtook = await self.scheduler.queue.enter(self.slots, self.tokens, context)
        self.scheduler.throughput.begin()
        return structs.replace(context, priority=context.priority - 1) if overtook else context

    async def __aexit__(self, kind: object, *_: object) -> None:
        self.scheduler.throughput.end(self.tokens, finished=kind is None)
        self.scheduler.queue.leave(self.slots, self.tokens, self.context)
