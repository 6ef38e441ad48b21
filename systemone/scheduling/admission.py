"""Admission control: a request is refused at once when its account's share of a budget is full."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError


class Budget:
    """A bounded resource, such as queued tokens, split evenly among the accounts that hold some."""

    def __init__(self, size: int, unit: str) -> None:
        self.size = size
        self.unit = unit
        self.used = 0
        # By account, then by priority.
        self._held: dict[int | None, Counter[int]] = {}

    def check(self, amount: int, context: RequestContext) -> None:
        """Refuse a request that needs over half of what is free in its account's share.

        The other half stays free for smaller requests. An account that holds nothing is always
        admitted. Less urgent requests do not count against this one, up to twice the share.
        """
        held = self._held.get(context.account)
        if not amount or held is None:
            return
        share = self.size / len(self._held)
        ahead = sum(used for priority, used in held.items() if priority <= context.priority)
        if amount > min(share - ahead, 2 * share - held.total()) / 2:
            message = f"the queue is full ({self.size:,} {self.unit}); retry shortly"
            raise SystemOneError("OVERLOADED", message, retry_after=1)

    @contextmanager
    def hold(self, amount: int, context: RequestContext) -> Iterator[None]:
        self.check(amount, context)
        self._add(amount, context)
        try:
            yield
        finally:
            self._add(-amount, context)

    def _add(self, amount: int, context: RequestContext) -> None:
        self.used += amount
        held = self._held.setdefault(context.account, Counter())
        held[context.priority] += amount
        if not held.total():
            del self._held[context.account]
