"""Admission control: a request is refused at once when its account's share of a budget is full."""

from typing import Self

from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError


class Budget:
    """A bounded resource, such as queued tokens, split evenly among the accounts that hold some."""

    def __init__(self, size: int, unit: str) -> None:
        self.size = size
        self.unit = unit
        self.used = 0
        # By account, then by priority. No amount is 0.
        self._held: dict[int | None, dict[int, int]] = {}

    def check(self, amount: int, context: RequestContext) -> None:
        """Refuse a request that needs over half of what is free in its account's share.

        The other half stays free for smaller requests. An account that holds nothing is always
        admitted. Less urgent requests do not count against this one, up to twice the share.
        """
        held = self._held.get(context.account)
        if not amount or held is None:
            return
        share, total, ahead = self.size / len(self._held), 0, 0
        for priority, used in held.items():
            total += used
            if priority <= context.priority:
                ahead += used
        if 2 * amount > min(share - ahead, 2 * share - total):
            message = f"the queue is full ({self.size:,} {self.unit}); retry shortly"
            raise SystemOneError("OVERLOADED", message, retry_after=1)

    def hold(self, amount: int, context: RequestContext) -> "Hold":
        """For a `with` block, on entering which the amount is checked and taken."""
        return Hold(self, amount, context)

    def add(self, amount: int, context: RequestContext) -> None:
        """Takes an amount without a check, or gives a negative one back."""
        self.used += amount
        held = self._held.setdefault(context.account, {})
        if remaining := held.pop(context.priority, 0) + amount:
            held[context.priority] = remaining
        elif not held:
            del self._held[context.account]


class Hold:
    """One request's part of a budget."""

    def __init__(self, budget: Budget, amount: int, context: RequestContext) -> None:
        self.amount = 0
        self._budget = budget
        self._initial = amount
        self._context = context

    def grow(self, amount: int) -> None:
        self._budget.check(amount, self._context)
        self._budget.add(amount, self._context)
        self.amount += amount

    def __enter__(self) -> Self:
        if self._initial:
            self.grow(self._initial)
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.add(-self.amount, self._context)
