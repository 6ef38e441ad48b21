"""The server's own work, with a real tokenizer and an engine that returns at once.

    python scripts/benchmarks/front_end.py

Run it from a checkout with the development tools, on Linux with two cores or more.
"""

import asyncio
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import msgspec
import psutil

sys.path.insert(0, str(Path(__file__).parents[2]))

from systemone.bench.workloads import SHAPES, Shape, synthetic
from systemone.config.settings import Settings
from systemone.protocol.context import RequestContext
from systemone.runtime.service import Service
from tests.instant import load_instant
from tests.servers import TICKET, ProcessServer

MODEL = "smollm2-135m"
TENFOLD = [
    SHAPES["ticket"],
    Shape(2_000, 3),
    Shape(200, 30),
    Shape(200, 3, options=40),
    Shape(2_000, 30, options=40),
]
BLOCKS, REQUESTS_PER_BLOCK = 5, 22_000


async def own_work() -> None:
    service = Service(Settings(model=[MODEL]), load_instant)
    await service.start()

    async def answer(body: bytes) -> float:
        started = time.perf_counter()
        msgspec.json.encode(
            await service.answer(await service.decode(body, RequestContext()), RequestContext())
        )
        return time.perf_counter() - started

    print("Decode, prompt, answer and encode: median time, and peak of Python's memory")
    for shape in TENFOLD:
        *bodies, last = (one.body for one in itertools.islice(synthetic("", shape).requests, 1000))
        seconds = statistics.median([await answer(body) for body in bodies])
        tracemalloc.start()
        await answer(last)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"  {shape!s:32} {seconds * 1000:6.2f} ms {peak / 1024:6.0f} KiB")


def over_http(server: ProcessServer, report: Path) -> None:
    process = psutil.Process(server.process.pid)
    server_core, bench_core, *_ = sorted(os.sched_getaffinity(0))
    for thread in process.threads():
        os.sched_setaffinity(thread.id, [server_core])
    os.sched_setaffinity(0, [bench_core])
    command = [sys.executable, "-m", "systemone", "bench", "--url", server.url, "--json", report]
    command += ["--concurrency", "64", "--repeats", "1", "--count", str(REQUESTS_PER_BLOCK)]

    print("Tickets over HTTP, 64 at once, with the server on one core")
    for block in range(1, BLOCKS + 1):
        subprocess.run(command, check=True, capture_output=True)
        (result,) = json.loads(report.read_text())["results"]
        rate, memory = result["requests_per_second"], process.memory_info().rss / 2**20
        print(
            f"  to {block * REQUESTS_PER_BLOCK:7,}: {rate:6,.0f} a second, {memory:.1f} MiB",
            *result["errors"],
            *result["warnings"],
        )


def refusal(server: ProcessServer) -> None:
    for name, text in {"words": "word " * 200_000, "one letter": "a" * 1_000_000}.items():
        reply = server.post(TICKET | {"state": text})
        seconds = reply.elapsed.total_seconds()
        print(f"A state of a megabyte of {name}: {reply.status_code} in {seconds:.2f} s")


if __name__ == "__main__":
    asyncio.run(own_work())
    with tempfile.TemporaryDirectory() as folder:
        server = ProcessServer(folder, "--model", MODEL, "--data-dir", folder, instant=True)
        try:
            refusal(server)
            over_http(server, Path(folder, "report.json"))
        finally:
            server.close()
