"""Keeps an engine alive: restarts it when it dies, hangs or fails on every request."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn, Protocol

from systemone.protocol.errors import SetupError, SystemOneError

log = logging.getLogger(__name__)

PING_SECONDS = 0.5
# The wait before each consecutive restart. One more failure ends the program.
BACKOFF_SECONDS = (0.5, 2.0, 8.0, 30.0)
# A remote engine is restarted by whoever runs it, so it is tried this often, without end.
RECONNECT_SECONDS = 1.0
# After an engine has run this long, its earlier failures no longer count.
STABLE_SECONDS = 300.0
# How long a failed request's reply waits for the probe, so that /readyz already agrees with it.
PROBE_WAIT_SECONDS = 1.0
# An exception in the engine, or unusable output such as NaN.
ENGINE_FAILURES = {"BACKEND_UNAVAILABLE", "BACKEND_PROTOCOL_ERROR"}


class BackEndAway(SetupError):
    """A remote engine that may yet come up."""


class Supervised(Protocol):
    @property
    def is_remote(self) -> bool: ...

    async def load(self) -> None: ...

    async def ping(self) -> None:
        """Returns at the engine's next sign of life, however busy it is; raises if it is dead."""

    async def probe(self) -> None:
        """Runs a request that a working engine answers."""

    async def unload(self) -> None: ...


class Supervisor:
    def __init__(self, name: str, target: Supervised, stall_seconds: float) -> None:
        self.ready = False
        self.restarts = 0
        self._name = name
        self._target = target
        self._stall_seconds = stall_seconds
        self._timeouts: set[asyncio.Timeout] = set()
        self._probe: asyncio.Task[None] | None = None
        self._failure = "its engine was stopped"
        self._state = "is loading"

    async def start(self) -> None:
        await self._target.load()
        self.ready = True

    async def stop(self) -> None:
        self.ready = False
        if self._probe is not None:
            self._probe.cancel()
        while self._timeouts:
            if not (timeout := self._timeouts.pop()).expired():
                timeout.reschedule(0)
        await self._target.unload()

    @asynccontextmanager
    async def guard(self, seconds: float) -> AsyncIterator[None]:
        """Wraps a request's work, which ends after `seconds` or as soon as the engine is lost."""
        if not self.ready:
            message = f"{self._name} {self._state}; retry in a few seconds"
            raise SystemOneError("BACKEND_NOT_READY", message, retry_after=2)
        timeout = asyncio.timeout(seconds)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                yield
        except TimeoutError as error:
            if timeout not in self._timeouts:
                message = "the engine stopped during this request; retry when /readyz answers 200"
                raise SystemOneError("BACKEND_UNAVAILABLE", message) from error
            message = f"the request took over its {seconds:g} seconds; ask less, or allow longer"
            raise SystemOneError("REQUEST_TIMEOUT", message) from error
        except SystemOneError as error:
            self._timeouts.discard(timeout)
            if error.code in ENGINE_FAILURES:
                await self._check_after(error)
            raise
        finally:
            self._timeouts.discard(timeout)

    async def watch(self) -> NoReturn:
        """Restarts the engine whenever it is lost. Raises `SetupError` when that does not help."""
        failures = 0
        while True:
            since = time.monotonic()
            cause = await self._wait_for_loss()
            await self.stop()
            if self._target.is_remote:
                await self._reconnect(cause)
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

    async def _reconnect(self, cause: str) -> None:
        self._state, logged = "waits for its back end", None
        self.restarts += 1
        while not self.ready:
            if cause != logged:
                log.error("%s %s: %s", self._name, self._state, logged := cause)
            await asyncio.sleep(RECONNECT_SECONDS)
            try:
                await self.start()
            except SetupError as error:
                cause = str(error)

    async def _check_after(self, failure: SystemOneError) -> None:
        """The probe decides, so that no request that fails by itself can restart the engine."""
        if not self.ready:
            return
        if self._probe is None or self._probe.done():
            log.error("%s failed on a request: %s", self._name, root_cause(failure))
            self._probe = asyncio.create_task(self._run_probe())
        await asyncio.wait([self._probe], timeout=PROBE_WAIT_SECONDS)

    async def _run_probe(self) -> None:
        try:
            await self._target.probe()
        except SystemOneError as error:
            if error.code in ENGINE_FAILURES:
                self._failure = f"its engine fails on every request ({root_cause(error)})"
                self.ready = False

    async def _wait_for_loss(self) -> str:
        while self.ready:
            try:
                async with asyncio.timeout(self._stall_seconds):
                    await self._target.ping()
            except TimeoutError:
                return f"its engine made no progress for {self._stall_seconds:g} seconds"
            except SetupError as error:
                return str(error)
            except Exception as error:
                return f"its engine died ({root_cause(error)}); was it short of memory?"
            await asyncio.sleep(PING_SECONDS)
        return self._failure


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".removesuffix(": ")
