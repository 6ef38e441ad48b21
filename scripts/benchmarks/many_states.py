"""Many states against single calls, and the cost of many questions: `many_states.py`.

The engine returns at once, and has SmolLM2's tokenizer. The load comes from the same cores.
"""

import asyncio
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from systemone.sdk.client import Client
from systemone.sdk.rows.job import BatchJob, RequestTemplate
from systemone.sdk.rows.runner import BatchRunner
from systemone.tools.batch.run import run_batch
from tests.servers import TICKET, ProcessServer

MODEL = "smollm2-135m"
ROUNDS = 3
STATES = [f"Order {number}: {TICKET['state']}" for number in range(3_000)]
QUESTIONS = {"team": TICKET["questions"]["team"]}


class SingleRunner(BatchRunner):
    def can_group(self) -> bool:
        return False


def with_wrk(url: str, bodies: list[dict], connections: int, folder: Path) -> float:
    """Requests a second."""
    lines = (json.dumps({"model": MODEL, **body}) for body in bodies)
    (path := folder / "bodies.jsonl").write_text("\n".join(lines))
    command = ["wrk", "-t1", f"-c{connections}", "-d3", "--timeout", "30", "--script"]
    command += [Path(__file__).with_name("front_end.lua"), url, "--", path, "0"]
    output = subprocess.check_output(command, text=True)
    requests, microseconds, failed, _ = json.loads(output.splitlines()[-1])
    assert not failed, output
    return requests / microseconds * 1e6


def with_batch(url: str, runner: type[BatchRunner], folder: Path) -> float:
    """Rows a second, from reading the table to writing the answers."""
    (folder / "q.json").write_text(json.dumps(QUESTIONS))
    (folder / "in.jsonl").write_text("\n".join(json.dumps({"state": it}) for it in STATES))

    async def run() -> None:
        job = BatchJob([folder / "in.jsonl"], RequestTemplate(folder / "q.json", "questions"))
        client = Client(url, model=MODEL)
        assert not await run_batch(runner(client, job), folder / "out.csv")
        await client.close()

    return len(STATES) / seconds(lambda: asyncio.run(run()))


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def many_states(url: str, folder: Path) -> None:
    singles = [{"state": it, "questions": QUESTIONS} for it in STATES]
    groups = [
        {"states": STATES[at : at + 100], "questions": QUESTIONS} for at in range(0, 3000, 100)
    ]
    cases = {
        "wrk, single calls": lambda: with_wrk(f"{url}/v1/systemone", singles, 64, folder),
        "wrk, 100 states": lambda: 100 * with_wrk(f"{url}/v1/systemone/batch", groups, 2, folder),
        "batch, single calls": lambda: with_batch(url, SingleRunner, folder),
        "batch, many states": lambda: with_batch(url, BatchRunner, folder),
    }
    rounds = [[case() for case in cases.values()] for _ in range(ROUNDS)]
    for name, rates in zip(cases, zip(*rounds, strict=True), strict=True):
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{name}: {statistics.median(rates):,.0f} rows/s ({spread})")


def many_questions(server: ProcessServer) -> None:
    process = psutil.Process(server.process.pid)
    state = " ".join(STATES[:100])
    for count in (64, 256, 1_024):
        times = []
        for round_ in range(9):  # new questions each time, so that no cache has them
            texts = (f"Is it about topic {number}.{count}.{round_}?" for number in range(count))
            questions = {text: {"type": "noul", "instructions": text} for text in texts}
            body = json.dumps({"model": MODEL, "state": state, "questions": questions})
            times.append(seconds(lambda body=body: server.post(body).raise_for_status()))
        memory = process.memory_info().rss / 2**20
        print(f"{count} questions: {statistics.median(times) * 1000:.1f} ms, {memory:.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        flags = ["--model", MODEL, "--data-dir", temporary]
        server = ProcessServer(temporary, *flags, instant=True)
        try:
            many_questions(server)
            many_states(server.url, Path(temporary))
        finally:
            server.close()
