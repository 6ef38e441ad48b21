"""Start-time fair queueing between accounts, and shortest job first within each."""

import asyncio
import heapq
import itertools
from collections import defaultdict
from collections.abc import Awaitable

from msgspec import Struct

from systemone.protocol.context import RequestContext


class _Job(Struct, order=True):
    priority: int
    # A job is due once its account has been served its own cost again. So small jobs overtake a
    # large one, but not for ever.
    due: int
    arrival: int
    slots: int
    cost: int
    # The result says whether the job went past the limit on running cost.
    started: "asyncio.Future[bool]"


class _Account(Struct):
    waiting: list[_Job] = []
    running: int = 0
    served: int = 0
    # The virtual time at which its last started job ends.
    finish: int = 0


class FairQueue:
    """Runs jobs within `slots`, and starts none while `max_cost` or more is running.

    The next job is the most urgent, and among equally urgent ones that of the account that has
    been served least. With `may_overtake`, an account with nothing running waits only for slots.
    """

    def __init__(self, slots: int, max_cost: float, *, may_overtake: bool = False) -> None:
        self.slots = slots
        self.running = 0
        self._max_cost = max_cost
        self._may_overtake = may_overtake
        self._running_cost = 0
        self._virtual_time = 0
        self._accounts: defaultdict[int | None, _Account] = defaultdict(_Account)
        self._backlogged: dict[int | None, _Account] = {}
        self._arrivals = itertools.count()

    def acquire(self, slots: int, cost: int, context: RequestContext) -> "Turn":
        """For an `async with` block, which holds the slots."""
        return Turn(self, slots, cost, context)

    async def enter(self, slots: int, cost: int, context: RequestContext) -> bool:
        """Takes all the slots at once, so that no two jobs wait for each other's.

        Returns whether the job overtook, and so should go before the others that are running.
        """
        account = self._accounts[context.account]
        has_room = self.running + slots <= self.slots and self._running_cost < self._max_cost
        if has_room and not self._backlogged:
            self._start(account, slots, cost)
            return False
        self._backlogged[context.account] = account
        started: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        due = account.served + cost
        job = _Job(context.priority, due, next(self._arrivals), slots, cost, started)
        heapq.heappush(account.waiting, job)
        self._start_jobs()
        try:
            return await started
        except asyncio.CancelledError:
            if started.cancelled():
                self._start_jobs()
            else:  # it was cancelled just after its start
                self.leave(slots, cost, context)
            raise

    def leave(self, slots: int, cost: int, context: RequestContext) -> None:
        self.running -= slots
        self._running_cost -= cost
        self._accounts[context.account].running -= 1
        self._start_jobs()

    def _start_jobs(self) -> None:
        while self._backlogged and (candidates := self._candidates()):
            account = min(candidates, key=self._order)
            job = account.waiting[0]
            if self.running + job.slots > self.slots:
                return
            heapq.heappop(account.waiting)
            job.started.set_result(self._running_cost >= self._max_cost)
            self._start(account, job.slots, job.cost)

    def _start(self, account: _Account, slots: int, cost: int) -> None:
        self.running += slots
        self._running_cost += cost
        account.running += 1
        account.served += cost
        self._virtual_time = max(self._virtual_time, account.finish)
        account.finish = self._virtual_time + cost

    def _candidates(self) -> list[_Account]:
        """The accounts with a job that may start as soon as there are slots for it."""
        for key, account in list(self._backlogged.items()):
            while account.waiting and account.waiting[0].started.cancelled():
                heapq.heappop(account.waiting)
            if not account.waiting:
                del self._backlogged[key]
        if self._running_cost < self._max_cost:
            return list(self._backlogged.values())
        return [it for it in self._backlogged.values() if self._may_overtake and not it.running]

    def _order(self, account: _Account) -> tuple[int, int, int]:
        job = account.waiting[0]
        return job.priority, max(self._virtual_time, account.finish), job.arrival


class Turn(Struct):
    queue: FairQueue
    slots: int
    cost: int
    context: RequestContext

    def __aenter__(self) -> Awaitable[bool]:
        return self.queue.enter(self.slots, self.cost, self.context)

    async def __aexit__(self, *_: object) -> None:
        self.queue.leave(self.slots, self.cost, self.context)
