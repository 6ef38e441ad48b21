"""Keeps an engine alive: notices when it dies or hangs, and starts another."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NoReturn

from systemone.engines.base import Engine
from systemone.errors import SetupError, SystemOneError

log = logging.getLogger(__name__)

PING_SECONDS = 0.5
# The wait before each restart in a row. One more failure ends the program.
BACKOFF_SECONDS = (0.5, 2.0, 8.0, 30.0)
# An engine that has lasted this long ends the row.
STABLE_SECONDS = 300.0


class Supervisor:
    def __init__(
        self, name: str, start_engine: Callable[[], Awaitable[Engine]], stall_seconds: float
    ) -> None:
        self.restarts = 0
        self._name = name
        self._start_engine = start_engine
        self._stall_seconds = stall_seconds
        self._engine: Engine | None = None
        self._in_flight: set[asyncio.Timeout] = set()

    @property
    def ready(self) -> bool:
        return self._engine is not None

    async def start(self) -> None:
        self._engine = await self._start_engine()

    async def stop(self) -> None:
        engine, self._engine = self._engine, None
        for work in self._in_flight:
            if not work.expired():
                work.reschedule(0)
        if engine is not None:
            await engine.close()

    @asynccontextmanager
    async def guard(self, seconds: float) -> AsyncIterator[None]:
        """Around a request's work, which ends after `seconds` or as soon as the engine is lost."""
        if (engine := self._engine) is None:
            message = f"{self._name} is loading; retry when /readyz answers 200"
            raise SystemOneError("BACKEND_NOT_READY", message, retry_after=2)
        try:
            async with asyncio.timeout(seconds) as work:
                self._in_flight.add(work)
                try:
                    yield
                finally:
                    self._in_flight.remove(work)
        except TimeoutError as error:
            if self._engine is not engine:
                message = "the engine stopped during this request; retry when /readyz answers 200"
                raise SystemOneError("BACKEND_UNAVAILABLE", message) from error
            message = f"the request took over its {seconds:g} seconds; ask less, or allow longer"
            raise SystemOneError("REQUEST_TIMEOUT", message) from error

    async def watch(self) -> NoReturn:
        """Restart the engine whenever it is lost. Raises `SetupError` when that does not help."""
        failures = 0
        while True:
            since = time.monotonic()
            cause = await self._wait_for_loss()
            await self.stop()
            if time.monotonic() - since > STABLE_SECONDS:
                failures = 0
            while not self.ready:
                if failures == len(BACKOFF_SECONDS):
                    raise SetupError(f"{self._name} keeps failing, so it is given up: {cause}")
                wait = BACKOFF_SECONDS[failures]
                log.error("%s restarts in %g seconds: %s", self._name, wait, cause)
                failures += 1
                self.restarts += 1
                await asyncio.sleep(wait)
                try:
                    await self.start()
                except SetupError as error:
                    cause = str(error)

    async def _wait_for_loss(self) -> str:
        while self._engine is not None:
            try:
                async with asyncio.timeout(self._stall_seconds):
                    await self._engine.ping()
            except TimeoutError:
                return f"its engine made no progress for {self._stall_seconds:g} seconds"
            except Exception as error:
                return f"its engine died ({type(error).__name__}); was it short of memory?"
            await asyncio.sleep(PING_SECONDS)
        return "its engine was stopped"
