"""Shares the event loop between accounts, by deficit round robin over its iterations."""

import asyncio
from collections import deque

from msgspec import Struct, field

from systemone.protocol.errors import SystemOneError

# The bytes of request bodies that one account may start on in one iteration of the loop.
QUANTUM = 32_000
# What a request costs the loop besides its body, in the same unit.
COST_PER_REQUEST = 1_000
# About a second of the loop's time. No engine's queue fills where the loop is the slower.
MAX_WAITING = 1_024


class _Quota(Struct):
    spent: int = 0
    waiting: "deque[tuple[int, asyncio.Future[None]]]" = field(default_factory=deque)


class LoopQuota:
    """Small requests are parsed and tokenised on the event loop, which serves connections in turn.

    Without a quota, an account with a thousand connections would get a thousand turns to another's
    one, and each iteration would last as long as all of them together.
    """

    def __init__(self) -> None:
        self._accounts: dict[int, _Quota] = {}

    async def acquire(self, size: int, account_id: int) -> None:
        """Returns once the account may start on a body of `size` bytes."""
        if (account := self._accounts.get(account_id)) is None:
            if not self._accounts:
                asyncio.get_running_loop().call_soon(self._refill)
            account = self._accounts[account_id] = _Quota()
        if account.spent < QUANTUM:
            account.spent += size + COST_PER_REQUEST
        elif len(account.waiting) >= MAX_WAITING:
            message = f"the queue is full ({MAX_WAITING:,} requests); retry shortly"
            raise SystemOneError("OVERLOADED", message, retry_after=1)
        else:
            turn = asyncio.get_running_loop().create_future()
            account.waiting.append((size + COST_PER_REQUEST, turn))
            await turn

    def _refill(self) -> None:
        for account_id, account in list(self._accounts.items()):
            account.spent = max(0, account.spent - QUANTUM)
            while account.waiting and account.spent < QUANTUM:
                cost, turn = account.waiting.popleft()
                if not turn.cancelled():
                    turn.set_result(None)
                    account.spent += cost
            if not account.spent:
                del self._accounts[account_id]
        if self._accounts:
            asyncio.get_running_loop().call_soon(self._refill)
