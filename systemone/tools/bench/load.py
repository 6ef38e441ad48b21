"""One round of load on one server, as a closed or an open loop, and the tally of its outcomes."""

import asyncio
import contextlib
import itertools
import random
import time
from array import array
from collections import Counter
from collections.abc import Iterator

import msgspec

from systemone.protocol.errors import shorten
from systemone.tools.bench.servers import HttpReply, Pool, Server
from systemone.tools.bench.workloads import BenchRequest

_MESSAGE_CHARACTERS = 200
_CODE_CHARACTERS = 40
# Statuses that a retry would get again.
_REFUSALS = ("400", "401", "402", "403", "404", "405", "413", "422")

# An open loop would otherwise pile up sockets and bodies without bound behind a slow server.
MAX_IN_FLIGHT = 4_096
NOT_SENT = "not sent"

_TIMER_ERROR_SECONDS = 0.002
_HEARTBEAT_SECONDS = 0.02


class _InputUsage(msgspec.Struct, frozen=True):
    input_tokens: int = 0


class _Decision(msgspec.Struct):
    answers: dict[str, msgspec.Raw]
    usage: _InputUsage | None = None


class _Error(msgspec.Struct):
    message: str
    code: str | int | None = None


class _ErrorReply(msgspec.Struct):
    error: _Error


_decode_decision = msgspec.json.Decoder(_Decision).decode
_decode_refusal = msgspec.json.Decoder(_ErrorReply).decode


class Tally(msgspec.Struct):
    """Times are in seconds. Only answered requests have a latency, and no body is kept."""

    latencies: "array[float]" = msgspec.field(default_factory=lambda: array("d"))
    questions: int = 0
    input_tokens: int = 0
    errors: Counter[str] = msgspec.field(default_factory=Counter)
    error_messages: dict[str, str] = {}
    seconds: float = 0.0
    # The load generator's own health: the CPU time that it used, and how late it woke up.
    cpu_seconds: float = 0.0
    lags: "array[float]" = msgspec.field(default_factory=lambda: array("d"))

    @property
    def all_refused(self) -> bool:
        return not self.latencies and all(code.startswith(_REFUSALS) for code in self.errors)

    def add_response(self, response: HttpReply, questions: int, latency: float) -> None:
        if response.status != 200:
            return self.add_error(*_explain(response))
        try:
            decision = _decode_decision(response.body)
        except ValueError as error:
            return self.add_error("bad response", str(error))
        # A server must not look fast by answering less than it was asked.
        if len(decision.answers) != questions:
            message = f"{len(decision.answers)} answers to {questions} questions"
            return self.add_error("bad response", message)
        self.latencies.append(latency)
        self.questions += questions
        self.input_tokens += decision.usage.input_tokens if decision.usage else 0

    def add_error(self, code: str, message: str) -> None:
        self.errors[code] += 1
        if code not in self.error_messages:
            self.error_messages[code] = _one_line(message, _MESSAGE_CHARACTERS)


def _explain(response: HttpReply) -> tuple[str, str]:
    """The code and message of a refusal. vLLM's code only repeats the status."""
    try:
        error = _decode_refusal(response.body).error
    except ValueError:
        return str(response.status), response.body.decode(errors="replace")
    code = f"{response.status} {error.code}" if isinstance(error.code, str) else response.status
    return _one_line(str(code), _CODE_CHARACTERS), error.message


def _one_line(text: str, length: int) -> str:
    """A server's message, without the control characters that a terminal would obey."""
    return "".join(filter(str.isprintable, shorten(" ".join(text.split()), length)))


class Length(msgspec.Struct, frozen=True):
    """How long a round goes on sending: `count` requests if that is set, else `seconds`."""

    seconds: float
    count: int | None = None


class Round:
    """Sends requests to one server and tallies what becomes of them."""

    def __init__(self, server: Server, requests: Iterator[BenchRequest], timeout: float) -> None:
        self.requests = requests
        self.tally = Tally()
        self._pool = Pool(server)
        self._timeout = timeout

    async def run(self, load: "Load", length: Length, seed: int) -> Tally:
        with contextlib.closing(self._pool):
            # If connecting fails here it fails again for the requests, which count it.
            with contextlib.suppress(OSError):
                await asyncio.wait_for(self._pool.open(load.connections), self._timeout)
            started, cpu_started = time.perf_counter(), time.thread_time()
            await load.drive(self, length, seed)
            self.tally.seconds = time.perf_counter() - started
            self.tally.cpu_seconds = time.thread_time() - cpu_started
        return self.tally

    async def send(self, request: BenchRequest, since: float) -> None:
        """Send one request, whose latency and timeout count from `since`."""
        try:
            async with asyncio.timeout(since + self._timeout - time.perf_counter()):
                response = await self._pool.post(request.body)
        except TimeoutError:
            self.tally.add_error("timeout", f"no answer within {self._timeout:g} s")
        except OSError as error:
            self.tally.add_error("connection", str(error) or type(error).__name__)
        else:
            self.tally.add_response(response, request.questions, time.perf_counter() - since)


class ClosedLoop(msgspec.Struct, frozen=True, tag="closed", tag_field="loop"):
    """Clients that each send their next request as soon as the last one is answered."""

    concurrency: int

    def __str__(self) -> str:
        return f"{self.concurrency} at once"

    @property
    def connections(self) -> int:
        return self.concurrency

    async def drive(self, round_: Round, length: Length, seed: int) -> None:
        turns = self._turns(length)

        async def client() -> None:
            for _ in turns:
                request = next(round_.requests)
                await round_.send(request, since=time.perf_counter())

        async with asyncio.TaskGroup() as tasks:
            heartbeat = tasks.create_task(_record_lag(round_.tally))
            await asyncio.wait([tasks.create_task(client()) for _ in range(self.concurrency)])
            heartbeat.cancel()

    def _turns(self, length: Length) -> Iterator[int]:
        if length.count:
            return iter(range(length.count))
        deadline = time.perf_counter() + length.seconds
        return itertools.takewhile(
            lambda turn: turn < self.concurrency or time.perf_counter() < deadline,
            itertools.count(),
        )


class OpenLoop(msgspec.Struct, frozen=True, tag="open", tag_field="loop"):
    """Requests that arrive on a schedule, whether or not the earlier ones have been answered."""

    rate: float

    def __str__(self) -> str:
        return f"{self.rate:g} a second"

    @property
    def connections(self) -> int:
        return 8

    async def drive(self, round_: Round, length: Length, seed: int) -> None:
        count = length.count or max(1, round(self.rate * length.seconds))
        seconds = count / self.rate
        started = time.perf_counter()
        in_flight: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as tasks:
            for offset in arrivals(count, seconds, seed):
                request, planned = next(round_.requests), started + offset
                await _sleep_until(planned)
                round_.tally.lags.append(time.perf_counter() - planned)
                if len(in_flight) >= MAX_IN_FLIGHT:
                    round_.tally.add_error(NOT_SENT, f"{MAX_IN_FLIGHT:,} requests were in flight")
                    continue
                # From the planned time, so that a stall shows in every request that it delayed.
                task = tasks.create_task(round_.send(request, since=planned))
                in_flight.add(task)
                task.add_done_callback(in_flight.discard)
            await _sleep_until(started + seconds)


Load = ClosedLoop | OpenLoop


def arrivals(count: int, seconds: float, seed: int) -> Iterator[float]:
    """The times of a Poisson process that has exactly `count` arrivals within `seconds`."""
    chance = random.Random(seed)
    left = seconds
    for remaining in range(count, 0, -1):
        # The earliest of the remaining arrivals, which are uniform over the time that is left.
        left *= chance.random() ** (1 / remaining)
        yield seconds - left


async def _sleep_until(moment: float) -> None:
    # The loop's timers tick in milliseconds, which would show in a fast server's latency, so a
    # thread sleeps the last stretch. The first sleep also lets answers in when we are running late.
    await asyncio.sleep(moment - time.perf_counter() - _TIMER_ERROR_SECONDS)
    if (left := moment - time.perf_counter()) > 0:
        await asyncio.to_thread(time.sleep, left)


async def _record_lag(tally: Tally) -> None:
    """A late heartbeat means that answers, too, are waiting for the load generator."""
    while True:
        due = time.perf_counter() + _HEARTBEAT_SECONDS
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        tally.lags.append(max(0.0, time.perf_counter() - due))
