"""What recording decisions adds to latency: `recording.py DATA [classifier | front-end]`.

`classifier` serves BANKING77 on MiniLM, the fastest real set-up. `front-end` has an engine that
returns at once, which is the worst case. Two server processes differ by more than recording costs,
so one server turns it on and off between rounds. `off again` shows the noise that remains.
The writes come later, on another thread, so that thread's CPU time is shown beside the latency.
"""

import asyncio
import contextlib
import http.client
import json
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import prose
import uvloop
from msgspec import structs
from train_quality import banking

import systemone
from systemone.config.loading import load_settings
from systemone.config.settings import FeedbackSettings
from systemone.server.app import App
from systemone.server.http_server import HttpServer
from systemone.server.lifecycle import serve
from systemone.service.feedback.recorder import Recorder
from systemone.service.feedback.store import DecisionStore
from systemone.service.service import Service
from tests.instant import load_instant

# Whether states are stored. None: nothing is recorded.
SET_UPS = {"off": None, "off again": None, "answers": False, "answers and states": True}
ROUNDS = 400
# Short, so that other load on the machine falls on every set-up alike.
ROUND_SECONDS = 0.05


def classifier(data: Path, folder: Path) -> tuple[dict[str, Any], list[bytes]]:
    split = banking(data, each=10)
    questions, test = {"q": split.question}, split.test
    names = list(questions["q"]["criteria"])
    rows = [row | {"q": names[row["q"]]} for row in split.fit]
    path = systemone.train(rows, questions, folder / "triage", max_error=0.05).path
    bodies = [json.dumps({"state": row["state"], "questions": questions}).encode() for row in test]
    return {"model": ["minilm"], "classifier": [str(path)]}, bodies


def front_end(data: Path, folder: Path) -> tuple[dict[str, Any], list[bytes]]:
    return {"model": ["smollm2-135m"]}, list(map(prose.body, prose.states(data, 200)))


def latencies(url: str, bodies: list[bytes]) -> list[float]:
    """In milliseconds, one request at a time. It runs in a process of its own."""
    times, end = [], time.perf_counter() + ROUND_SECONDS
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        while (started := time.perf_counter()) < end:
            connection.request("POST", "/v1/systemone", bodies[len(times) % len(bodies)])
            reply = connection.getresponse()
            assert reply.read()
            assert reply.status == 200
            times.append((time.perf_counter() - started) * 1000)
    return times


async def measure(
    service: Service, bodies: list[bytes]
) -> tuple[dict[str, list[float]], dict[str, float]]:
    server, stop = HttpServer(App(service), service.settings.server), asyncio.Event()
    serving = asyncio.create_task(serve(service, server, stop))
    observers, stores = {}, {}
    for name, states in SET_UPS.items():
        observers[name] = list(service.observers)
        if states is not None:
            settings = structs.replace(service.settings, feedback=FeedbackSettings(True, states))
            stores[name] = DecisionStore(settings)
            stores[name].start()
            observers[name].append(Recorder(stores[name]))
    await service.started.wait()
    times: dict[str, list[float]] = {name: [] for name in SET_UPS}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
        for _ in range(ROUNDS):
            chosen = random.sample(bodies, 100)
            for name in random.sample(list(SET_UPS), len(SET_UPS)):
                service.observers[:] = observers[name]
                round_ = client.submit(latencies, server.url, chosen)
                times[name] += await asyncio.wrap_future(round_)
    stop.set()
    await serving
    writing = {}
    for name, store in stores.items():
        writing[name] = await store.query(lambda _: time.thread_time()) / len(times[name]) * 1e6
        store.close()
        assert store.written == len(times[name])
    return times, writing


def main(data: Path, kind: str, folder: Path) -> None:
    flags, bodies = {"classifier": classifier, "front-end": front_end}[kind](data, folder)
    flags |= {"data_dir": str(folder), "server.port": 0, "feedback.record": False}
    settings = load_settings(None, flags | {"log.requests": False})
    service = Service(settings, load_instant if kind == "front-end" else None)
    times, writing = uvloop.run(measure(service, bodies))
    print(f"{'':20} p50 ms  over off  p99 ms  the writer's CPU, µs a decision")
    for name, own in times.items():
        percentiles = statistics.quantiles(own, n=100)
        p50, p99 = percentiles[49], percentiles[98]
        added = p50 / statistics.median(times["off"]) - 1
        print(f"{name:20} {p50:6.3f} {added:+9.1%} {p99:7.2f} {writing.get(name, 0):7.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), sys.argv[2], Path(temporary))
