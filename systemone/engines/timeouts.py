"""Time limits for many tasks on one timer.

`asyncio.timeout` creates and cancels a timer for each block, which was a twentieth of a request's
time in the server, although a timer almost never fires.
"""

import asyncio
import math
from typing import Self

# Limits that expire this close together share one scan of the open blocks.
RESOLUTION_SECONDS = 0.005


class Timeouts:
    def __init__(self) -> None:
        self._open: set[Timeout] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._fires_at = math.inf

    def after(self, seconds: float) -> "Timeout":
        """For a `with` block, which is cancelled after `seconds` and raises `TimeoutError`."""
        return Timeout(self, seconds)

    def expire_all(self) -> None:
        self._expire(math.inf)

    def add(self, timeout: "Timeout") -> None:
        self._open.add(timeout)
        if timeout.deadline < self._fires_at:
            self._set_timer(timeout.deadline)

    def discard(self, timeout: "Timeout") -> None:
        self._open.discard(timeout)

    def _expire(self, now: float) -> None:
        for timeout in [it for it in self._open if it.deadline <= now]:
            self._open.remove(timeout)
            timeout.expire()
        earliest = min((it.deadline for it in self._open), default=math.inf)
        self._set_timer(max(earliest, now + RESOLUTION_SECONDS))

    def _set_timer(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._fires_at = None, when
        if when < math.inf:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_at(when, lambda: self._expire(max(when, loop.time())))


class Timeout:
    def __init__(self, timeouts: Timeouts, seconds: float) -> None:
        task = asyncio.current_task()
        assert task is not None
        self.deadline = task.get_loop().time() + seconds
        self._timeouts = timeouts
        self._task = task
        self._earlier_cancellations = task.cancelling()
        self._expired = False

    def expire(self) -> None:
        self._expired = True
        self._task.cancel()

    def __enter__(self) -> Self:
        self._timeouts.add(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._timeouts.discard(self)
        # A cancellation from elsewhere that came too goes on as it is.
        only_ours = self._expired and self._task.uncancel() <= self._earlier_cancellations
        if only_ours and isinstance(error, asyncio.CancelledError):
            raise TimeoutError from error
