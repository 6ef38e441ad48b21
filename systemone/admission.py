"""Decides which requests wait, which are refused, and whose turn it is at the engine."""

import asyncio
import heapq
import itertools
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from msgspec import Struct

from systemone.errors import SystemOneError

# Of the engine's busy time. Older work counts for less and less in its pace.
PACE_MEMORY_SECONDS = 30


class Room:
    """A bounded amount of something, such as tokens, held by the requests that were admitted."""

    def __init__(self, size: int, unit: str) -> None:
        self.size = size
        self.unit = unit
        self.taken = 0
        self._taken_by_priority: Counter[int] = Counter()

    def check(self, amount: int, priority: int = 0) -> None:
        """Refuse what would take over half of the free room, so that small requests find some.

        Less urgent requests do not count against a more urgent one, up to twice the size.
        """
        ahead = sum(taken for rank, taken in self._taken_by_priority.items() if rank <= priority)
        free = min(self.size - ahead, 2 * self.size - self.taken)
        if amount and self.taken and amount > free / 2:
            message = f"the server has its fill of {self.unit}; retry shortly"
            raise SystemOneError("OVERLOADED", message, retry_after=1)

    @contextmanager
    def hold(self, amount: int, priority: int = 0) -> Iterator[None]:
        self.check(amount, priority)
        self.taken += amount
        self._taken_by_priority[priority] += amount
        try:
            yield
        finally:
            self.taken -= amount
            self._taken_by_priority[priority] -= amount


class Pace:
    """How many tokens a second the engine has lately finished, while it had work."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._tokens = self._seconds = self._since = 0.0
        self._jobs = 0

    def tokens_in(self, seconds: float) -> float:
        return seconds * self._tokens / self._seconds if self._seconds else math.inf

    def begin(self) -> None:
        if not self._jobs:
            self._since = self._clock()
        self._jobs += 1

    def end(self, tokens: int) -> None:
        now = self._clock()
        busy, self._since = now - self._since, now
        kept = math.exp(-busy / PACE_MEMORY_SECONDS)
        self._tokens, self._seconds = self._tokens * kept + tokens, self._seconds * kept + busy
        self._jobs -= 1


class _Waiter(Struct, order=True):
    priority: int
    due: int
    arrival: int
    places: int
    tokens: int
    called: "asyncio.Future[None]"


class Turnstile:
    """Lets through as much as keeps the engine full, so that waiting happens here, in order.

    The order is by priority, then by size, with ageing: a request is due once as many tokens as
    its own have passed since it came. Small ones overtake a huge one, but not for ever.
    """

    def __init__(self, places: int, tokens: int) -> None:
        self.places = places
        self.running = 0
        self.pace = Pace()
        self._tokens = tokens
        self._running_tokens = 0
        self._passed_tokens = 0
        self._waiting: list[_Waiter] = []
        self._arrivals = itertools.count()

    @asynccontextmanager
    async def turn(self, places: int, tokens: int, priority: int) -> AsyncIterator[None]:
        """Take all the places at once, so that no two requests wait for each other's."""
        called = asyncio.get_running_loop().create_future()
        due = self._passed_tokens + tokens
        waiter = _Waiter(priority, due, next(self._arrivals), places, tokens, called)
        heapq.heappush(self._waiting, waiter)
        self._call_next()
        finished = 0
        try:
            await called
            yield
            finished = tokens
        finally:
            if not called.cancelled():
                self.pace.end(finished)
                self.running -= places
                self._running_tokens -= tokens
            self._call_next()

    def _call_next(self) -> None:
        while self._waiting:
            first = self._waiting[0]
            if not first.called.cancelled():
                if (
                    self.running + first.places > self.places
                    or self._running_tokens >= self._tokens
                ):
                    return
                self.running += first.places
                self._running_tokens += first.tokens
                self._passed_tokens += first.tokens
                self.pace.begin()
                first.called.set_result(None)
            heapq.heappop(self._waiting)
