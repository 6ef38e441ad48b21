"""A sliding-window rate limiter: at most `limit` requests in any sixty seconds."""

from collections import OrderedDict, deque
from collections.abc import Hashable

from msgspec import Struct

WINDOW_SECONDS = 60


class Allowance(Struct):
    granted: bool
    remaining: int
    # Until `remaining` next goes up.
    seconds: float


class RateLimiter:
    def __init__(self) -> None:
        # The times of each caller's requests; the least recently seen caller is first.
        self._times: OrderedDict[Hashable, deque[float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._times)

    def take(self, client: Hashable, limit: int, now: float) -> Allowance:
        """A refused request does not count, so retrying does not lengthen the wait."""
        start = now - WINDOW_SECONDS
        while self._times and next(iter(self._times.values()))[-1] <= start:
            self._times.popitem(last=False)
        times = self._times.setdefault(client, deque())
        while times and times[0] <= start:
            times.popleft()
        if granted := len(times) < limit:
            times.append(now)
            self._times.move_to_end(client)
        # There are more times than the limit just after it has been lowered.
        next_to_expire = times[max(0, len(times) - limit)]
        return Allowance(granted, max(0, limit - len(times)), next_to_expire - start)
