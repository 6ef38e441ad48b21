"""Requests a second on one core, with a real tokenizer and an engine that returns at once.

    python scripts/benchmarks/front_end.py

Run it from a checkout with the development tools, on Linux with two cores or more and `wrk`. The
data folders are made under $TMPDIR, so point that at the kind of disk that you mean to measure.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click
import psutil

sys.path.insert(0, str(Path(__file__).parents[2]))

import prose

from tests.servers import ROOT, ProcessServer, wait_until

MODEL = "smollm2-135m"
STATE_TOKENS = 200
# The flags of `accounts set` for each set-up. Keys stay on once there is one, so None comes first.
SET_UPS = {
    "no keys": None,
    "keys": [],
    "keys, credits, rate limit": ["--credits", "1000000000", "--rate", "1000000"],
}


class Target:
    """A server that is pinned to one core."""

    def __init__(self, folder: Path) -> None:
        self._data_dir = tempfile.mkdtemp(dir=folder)
        self._key, self._seeds = "none", itertools.count()
        flags = ("--model", MODEL, "--data-dir", self._data_dir)
        self.server = ProcessServer(folder, *flags, instant=True)
        self.process = psutil.Process(self.server.process.pid)
        for thread in self.process.threads():
            os.sched_setaffinity(thread.id, [min(os.sched_getaffinity(0))])

    def use_account(self, name: str, flags: list[str]) -> None:
        self._run("accounts", "set", name, *flags)
        self._key = self._run("keys", "create", "--account", name)

    def load(self, bodies: Path, seconds: int, connections: int) -> tuple[float, float]:
        """Requests a second, and microseconds of the server's CPU time for each."""
        command = ["taskset", "-c", max(os.sched_getaffinity(0)), "wrk", "--threads", 1]
        command += ["--connections", connections, "--duration", seconds, "--timeout", 30]
        command += ["--header", f"Authorization: Bearer {self._key}"]
        command += ["--script", Path(__file__).with_suffix(".lua")]
        command += [f"{self.server.url}/v1/systemone", "--", bodies, next(self._seeds)]
        before = sum(self.process.cpu_times()[:2])
        output = subprocess.check_output([*map(str, command)], text=True)
        cpu_seconds = sum(self.process.cpu_times()[:2]) - before
        requests, microseconds, failed, _ = json.loads(output.splitlines()[-1])
        if failed:
            raise click.ClickException(f"{failed} requests failed:\n{self.server.log[-2000:]}")
        return requests / microseconds * 1e6, cpu_seconds / requests * 1e6

    def _run(self, *words: str) -> str:
        command = [sys.executable, "-m", "systemone", *words, "--data-dir", self._data_dir]
        done = subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        return done.stdout.decode().strip()


def write_bodies(data: Path, path: Path) -> None:
    """The texts come round again, which would flatter a cache of words.

    So each word that occurs only once in all of them is replaced, at each use, by a random one.
    """
    states = [state.split(" ") for state in prose.states(data, STATE_TOKENS)]
    counts = Counter(word for words in states for word in words)
    marked = (" ".join(w if counts[w] > 1 else "NEW_WORD" for w in words) for words in states)
    path.write_bytes(b"\n".join(map(prose.body, marked)))


@click.command(context_settings={"show_default": True})
@click.option("--data", type=click.Path(exists=True, path_type=Path), default=prose.DATA)
@click.option("--rounds", default=5)
@click.option("--seconds", default=2, help="The length of a round on one server.")
@click.option("--connections", default=64)
def main(data: Path, rounds: int, seconds: int, connections: int) -> None:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        write_bodies(data, bodies := Path(name, "bodies.jsonl"))
        target = Target(Path(name))
        stack.callback(target.server.close)
        target.load(bodies, 3 * seconds, connections)  # fills the caches
        click.echo(f"{'':27} requests/s (range)   CPU µs each   MiB")
        for set_up, flags in SET_UPS.items():
            if flags is not None:
                target.use_account(set_up, flags)
                wait_until(lambda: target.server.post().status_code == 401)
            results = [target.load(bodies, seconds, connections) for _ in range(rounds)]
            rates, cpu_us = zip(*results, strict=True)
            click.echo(
                f"{set_up:26} {statistics.median(rates):6,.0f} "
                f"({min(rates):5,.0f} to {max(rates):5,.0f}) {statistics.median(cpu_us):9.0f} "
                f"{target.process.memory_info().rss / 2**20:6.0f}"
            )


if __name__ == "__main__":
    main()
