"""A moving estimate of an engine's speed, from which the scheduler sizes its queue."""

import math
import time
from collections.abc import Callable

# Work that lies this much busy time in the past has 1/e of its weight.
DECAY_SECONDS = 30


class ThroughputEstimate:
    """Tokens a second while the engine has work. Idle time does not count."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._tokens = self._seconds = self._since = 0.0
        self._jobs = 0

    def tokens_in(self, seconds: float) -> float:
        """Unlimited until a job has ended; a model's warm-up is its first."""
        return seconds * self._tokens / self._seconds if self._seconds else math.inf

    def begin(self) -> None:
        if not self._jobs:
            self._since = self._clock()
        self._jobs += 1

    def end(self, tokens: float, *, finished: bool = True) -> None:
        now = self._clock()
        busy, self._since = now - self._since, now
        if not finished:
            # The engine worked on the job at its usual speed, and got no further than its end.
            tokens = min(tokens, self.tokens_in(busy))
        kept = math.exp(-busy / DECAY_SECONDS)
        self._tokens, self._seconds = self._tokens * kept + tokens, self._seconds * kept + busy
        self._jobs -= 1
