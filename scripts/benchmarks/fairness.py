"""What a light account sees while a heavy one overloads the server, and what a cold server admits.

    python scripts/benchmarks/fairness.py [--scenario NAME]... [flags of `systemone serve`]

Run it from a checkout with the development tools. It starts its own server on loopback.
"""

import asyncio
import contextlib
import csv
import itertools
import json
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import click
import numpy as np
import psutil
import uvloop
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[2]))

from systemone.tools.bench.workloads import RequestShape, synthetic
from tests.pictures import inline
from tests.servers import ROOT, ProcessServer
from tests.service.accounts.owner import Owner

OVERLOAD = 10
TICKETS = ROOT / "examples/tickets"
IDLE_REQUESTS = 20
ONE_QUESTION = b'{"questions": {"q": {"type": "noul"}}, "state": %b}'


class Account:
    """Sends requests under one key, and keeps the status and the latency of each.

    A connection that fails counts as status 0.
    """

    def __init__(self, server: ProcessServer, key: str) -> None:
        self._address, self._key = server.address, key
        self.results: list[tuple[int, float]] = []
        self.keeps_alive = False
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def post(self, body: bytes, timeout_ms: int = 60_000) -> float:
        head = (
            f"POST /v1/systemone HTTP/1.1\r\nAuthorization: Bearer {self._key}\r\n"
            f"X-Timeout-Ms: {timeout_ms}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        started = time.perf_counter()
        try:
            status = await self._exchange(head.encode() + body)
        except (OSError, asyncio.IncompleteReadError):
            status = 0
        self.results.append((status, time.perf_counter() - started))
        return self.results[-1][1]

    async def _exchange(self, request: bytes) -> int:
        reader, writer = (
            self._idle.pop() if self._idle else await asyncio.open_connection(*self._address)
        )
        with contextlib.ExitStack() as closing:
            closing.callback(writer.close)
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if self.keeps_alive:
                closing.pop_all()
                self._idle.append((reader, writer))
        return int(head.split()[1])

    async def repeat(self, bodies: Iterator[bytes], at_once: int, timeout_ms: int = 60_000) -> None:
        async def loop() -> None:
            for body in bodies:
                await self.post(body, timeout_ms)

        await asyncio.gather(*(loop() for _ in range(at_once)))

    async def offer(self, bodies: Iterator[bytes], rate: float) -> None:
        due = time.monotonic()
        async with asyncio.TaskGroup() as requests:
            for body in bodies:
                requests.create_task(self.post(body))
                due += random.expovariate(rate)
                if (wait := due - time.monotonic()) > 0:
                    await asyncio.sleep(wait)

    def report(self, name: str) -> float:
        """Prints and forgets the results. Returns their p95."""
        statuses, seconds = zip(*self.results, strict=True)
        counts = ", ".join(f"{n} x {status}" for status, n in sorted(Counter(statuses).items()))
        p50, p95, p99 = np.percentile(seconds, [50, 95, 99])
        click.echo(
            f"  {name:22} p50 {p50:6.3f} s, p95 {p95:6.3f} s, p99 {p99:6.3f} s, "
            f"max {max(seconds):6.3f} s; {counts}"
        )
        self.results = []
        return float(p95)


def states(tokens: int) -> Iterator[bytes]:
    return (request.body for request in synthetic("", RequestShape(tokens, 1, options=2)).requests)


async def beside(load: Awaitable[None], light: Account, seconds: float) -> None:
    """The light account sends one small request at a time, with pauses."""
    task, until, bodies = asyncio.ensure_future(load), time.monotonic() + seconds, states(10)
    await asyncio.sleep(seconds / 10)
    while time.monotonic() < until:
        await light.post(next(bodies))
        await asyncio.sleep(random.uniform(0, 0.3))
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def overload(heavy: Account, light: Account, seconds: float) -> None:
    """Ten times what the engine can answer."""
    await light.repeat(itertools.islice(states(10), IDLE_REQUESTS), 1)
    idle = light.report("light, idle")
    step = statistics.median([await heavy.post(body) for body in itertools.islice(states(100), 5)])
    heavy.report("heavy, idle")
    started = time.perf_counter()
    await heavy.repeat(itertools.islice(states(100), 12), 12)
    rate = OVERLOAD * 12 / (time.perf_counter() - started)
    heavy.results.clear()
    await beside(heavy.offer(states(100), rate), light, seconds)
    heavy.report(f"heavy, {rate:.1f} a second")
    loaded = light.report("light")
    click.echo(
        f"  light p95 is {loaded:.3f} s; 3 x idle + one heavy request is {3 * idle + step:.3f} s"
    )


def tickets() -> Iterator[bytes]:
    questions = json.loads((TICKETS / "questions.json").read_text())
    with (TICKETS / "fit.csv").open() as file:
        rows = [{"state": row["text"], "questions": questions} for row in csv.DictReader(file)]
    return itertools.cycle([json.dumps(row).encode() for row in rows])


async def classifier(heavy: Account, light: Account, seconds: float) -> None:
    """Ten times what the tutorial's classifier can answer. Give it to --classifier."""
    heavy.keeps_alive, started = True, time.perf_counter()
    await heavy.repeat(itertools.islice(tickets(), 500), 32)
    answered = sum(status == 200 for status, _ in heavy.results)
    rate = OVERLOAD * answered / (time.perf_counter() - started)
    heavy.report(f"capacity {rate / OVERLOAD:.0f} a second")
    for heavy.keeps_alive in (True, False):
        click.echo("  With kept connections:" if heavy.keeps_alive else "  With new ones:")
        heavy._idle.clear()
        load = heavy.offer(itertools.islice(tickets(), int(rate * seconds)), rate)
        task = asyncio.ensure_future(load)
        async with asyncio.TaskGroup() as requests:
            for body in itertools.takewhile(lambda _, task=task: not task.done(), tickets()):
                requests.create_task(light.post(body))
                await asyncio.sleep(OVERLOAD * 20 / rate)  # a twentieth of the capacity
        for _, results in itertools.groupby(sorted(heavy.results), lambda it: it[0]):
            heavy.results = list(results)
            heavy.report(f"heavy, {len(heavy.results) / seconds:.0f} a second")
        light.report("light")


async def timeouts(heavy: Account, light: Account, seconds: float) -> None:
    """One 4,000-token request at a time, with X-Timeout-Ms: 5000."""
    await beside(heavy.repeat(states(4_000), 1, timeout_ms=5_000), light, seconds)


def oversized(state: bytes) -> Callable[[Account, Account, float], Awaitable[None]]:
    async def scenario(heavy: Account, light: Account, seconds: float) -> None:
        """16 states of a megabyte at a time."""
        body = ONE_QUESTION % state
        await heavy.repeat(iter([body] * 5), 1)
        heavy.report("heavy, one at a time")
        await beside(heavy.repeat(itertools.repeat(body), 16), light, seconds / 3)

    return scenario


def blank_images(count: int, side: int) -> bytes:
    image = inline(Image.new("RGB", (side, side), "white"))
    return json.dumps(json.loads(ONE_QUESTION % b'""') | {"images": [image] * count}).encode()


async def image_timeouts(heavy: Account, light: Account, seconds: float) -> None:
    """Twelve 16-megapixel PNGs with X-Timeout-Ms: 100. It needs a model that sees."""
    await heavy.repeat(iter([blank_images(1, 4_000)] * 12), 1, timeout_ms=100)
    await asyncio.sleep(3)


async def large_images(heavy: Account, light: Account, seconds: float) -> None:
    """One request of four 64-megapixel PNGs. It needs a model that sees."""
    await heavy.post(blank_images(4, 8_000))


async def first_times_out(heavy: Account, light: Account, seconds: float) -> None:
    """A server's first request times out, and then 30 come at once."""
    await heavy.post(next(states(4_000)), timeout_ms=500)
    heavy.report("first")
    await heavy.repeat(itertools.islice(states(10), 30), 30)


async def cold_burst(heavy: Account, light: Account, seconds: float) -> None:
    """A server's first 300 requests come at once."""
    await heavy.repeat(itertools.islice(states(100), 300), 300)


SCENARIOS = {
    "first-times-out": first_times_out,
    "overload": overload,
    "timeouts": timeouts,
    "digits": oversized(b'"%b"' % (b"1234567890" * 100_000)),
    "arrays": oversized(b"[%b0]" % (b"[]," * 333_000)),
    "cold-burst": cold_burst,
}
DEFAULT_SCENARIOS = list(SCENARIOS)
SCENARIOS |= {
    "image-timeouts": image_timeouts,
    "large-images": large_images,
    "classifier": classifier,
}
NEED_A_NEW_SERVER = {"first-times-out", "cold-burst"}


async def run(name: str, server: ProcessServer, keys: list[str], seconds: float) -> None:
    click.echo(f"{name}: {SCENARIOS[name].__doc__}")
    heavy, light = (Account(server, key) for key in keys)
    process = psutil.Process(server.process.pid)
    before = peak = process.memory_info().rss
    scenario = asyncio.ensure_future(SCENARIOS[name](heavy, light, seconds))
    while not scenario.done():
        await asyncio.wait([scenario], timeout=0.1)
        peak = max(peak, process.memory_info().rss)
    scenario.result()
    for label, account in {"heavy": heavy, "light": light}.items():
        if account.results:
            account.report(label)
    click.echo(f"  the server's memory rose by {(peak - before) / 2**20:.0f} MiB at most")


@click.command(context_settings={"ignore_unknown_options": True, "show_default": True})
@click.option("--scenario", "names", type=click.Choice(list(SCENARIOS)), multiple=True)
@click.option("--seconds", default=45.0, help="How long the heavy account keeps going.")
@click.argument("serve_flags", nargs=-1, type=click.UNPROCESSED)
def main(names: tuple[str, ...], seconds: float, serve_flags: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        keys = [Owner(Path(folder)).key(name) for name in ("heavy", "light")]
        server = None
        for name in names or DEFAULT_SCENARIOS:
            if server is None or name in NEED_A_NEW_SERVER:
                running.close()
                server = ProcessServer(folder, "--data-dir", folder, *serve_flags)
                running.callback(server.close)
            uvloop.run(run(name, server, keys, seconds))


if __name__ == "__main__":
    main()
