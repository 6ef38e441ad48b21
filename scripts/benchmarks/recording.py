"""What recording decisions adds to latency: `recording.py DATA [classifier | front-end]`.

`classifier` serves BANKING77 on MiniLM, the fastest real set-up. `front-end` has an engine that
returns at once, which is the worst case. Two server processes differ by more than recording costs,
so one server turns it on and off between rounds. `off again` shows the noise that remains.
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
from train_quality import banking, draw

import systemone
from systemone.config.loading import load_settings
from systemone.config.settings import FeedbackSettings
from systemone.monitoring.feedback.recorder import Recorder
from systemone.monitoring.feedback.store import DecisionStore
from systemone.runtime.service import Service
from systemone.server.app import App
from systemone.server.http_server import HttpServer
from systemone.server.lifecycle import serve
from tests.instant import load_instant

# Whether states are stored. None: nothing is recorded.
SET_UPS = {"off": None, "off again": None, "answers": False, "answers and states": True}
ROUNDS = 30
# Several times the pause between two writes.
ROUND_SECONDS = 1


def classifier(data: Path, folder: Path) -> tuple[dict[str, Any], list[bytes]]:
    questions, train, test = banking(data)
    names = list(questions["q"]["criteria"])
    rows = [row | {"q": names[row["q"]]} for row in draw(train, 10, 0)]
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


async def measure(service: Service, bodies: list[bytes]) -> dict[str, list[list[float]]]:
    server, stop = HttpServer(App(service), service.settings.server), asyncio.Event()
    serving = asyncio.create_task(serve(service, server, stop))
    observers, stores = {}, []
    for name, states in SET_UPS.items():
        observers[name] = list(service.observers)
        if states is not None:
            settings = structs.replace(service.settings, feedback=FeedbackSettings(True, states))
            stores.append(DecisionStore(settings))
            stores[-1].open()
            observers[name].append(Recorder(stores[-1]))
    await service.started.wait()
    rounds: dict[str, list[list[float]]] = {name: [] for name in SET_UPS}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
        for _ in range(1 + ROUNDS):
            chosen = random.sample(bodies, 100)
            for name in random.sample(list(SET_UPS), len(SET_UPS)):
                service.observers[:] = observers[name]
                times = await asyncio.wrap_future(client.submit(latencies, server.url, chosen))
                rounds[name].append(times)
    stop.set()
    await serving
    for store in stores:
        store.close()
        assert store.written
        assert not store.failed + store.dropped
    return {name: own[1:] for name, own in rounds.items()}  # the first round warms up


def main(data: Path, kind: str, folder: Path) -> None:
    flags, bodies = {"classifier": classifier, "front-end": front_end}[kind](data, folder)
    flags |= {"data_dir": str(folder), "server.port": 0, "feedback.record": False}
    settings = load_settings(None, flags | {"log.requests": False})
    service = Service(settings, load_instant if kind == "front-end" else None)
    rounds = uvloop.run(measure(service, bodies))
    print(f"{'':20} p50 ms  p99 ms  over `off`, the median of the rounds: p50, mean")
    for name, own in rounds.items():
        percentiles = statistics.quantiles([ms for one in own for ms in one], n=100)
        added = [
            statistics.median(
                average(ours) / average(off) - 1
                for ours, off in zip(own, rounds["off"], strict=True)
            )
            for average in (statistics.median, statistics.fmean)
        ]
        print(
            f"{name:20} {percentiles[49]:6.3f} {percentiles[98]:7.2f} {added[0]:+7.1%} {added[1]:+7.1%}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), sys.argv[2], Path(temporary))
