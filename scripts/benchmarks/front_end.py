"""Requests a second on one core, with a real tokenizer and an engine that returns at once.

    python scripts/benchmarks/front_end.py [--beside OTHER_CHECKOUT]

Run it from a checkout with the development tools, on Linux with two cores or more and `wrk`. The
data folders are made under $TMPDIR, so point that at the kind of disk that you mean to measure.
"""

import contextlib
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

from tests.servers import ROOT, ProcessServer

MODEL = "smollm2-135m"
STATE_TOKENS = 200
# The flags of `accounts set` for each kind of server. None: no keys.
SET_UPS = {
    "no keys": None,
    "keys": [],
    "keys, credits, rate limit": ["--credits", "1000000000", "--rate", "1000000"],
}


class Target:
    """A server from one checkout, pinned to one core."""

    def __init__(self, checkout: Path, account_flags: list[str] | None, folder: Path) -> None:
        self._checkout, self._data_dir = checkout, Path(tempfile.mkdtemp(dir=folder))
        self._key = "none"
        if account_flags is not None:
            self._run("accounts", "set", "bench", *account_flags)
            self._key = self._run("keys", "create", "--account", "bench")
        flags = ("--model", MODEL, "--data-dir", self._data_dir)
        self.server = ProcessServer(folder, *flags, instant=True, checkout=checkout)
        self.process = psutil.Process(self.server.process.pid)
        for thread in self.process.threads():
            os.sched_setaffinity(thread.id, [min(os.sched_getaffinity(0))])
        self.rates: list[float] = []
        self.cpu_us: list[float] = []

    def load(self, bodies: Path, seconds: int, connections: int) -> None:
        command = ["taskset", "-c", max(os.sched_getaffinity(0)), "wrk", "--threads", 1]
        command += ["--connections", connections, "--duration", seconds, "--timeout", 30]
        command += ["--header", f"Authorization: Bearer {self._key}"]
        command += ["--script", Path(__file__).with_suffix(".lua")]
        command += [f"{self.server.url}/v1/systemone", "--", bodies, len(self.rates)]
        before = sum(self.process.cpu_times()[:2])
        output = subprocess.check_output([*map(str, command)], text=True)
        requests, microseconds, failed, _ = json.loads(output.splitlines()[-1])
        if failed:
            raise click.ClickException(f"{failed} requests failed:\n{self.server.log[-2000:]}")
        self.rates.append(requests / microseconds * 1e6)
        self.cpu_us.append((sum(self.process.cpu_times()[:2]) - before) / requests * 1e6)

    def _run(self, *words: str) -> str:
        command = [sys.executable, "-m", "systemone", *words, "--data-dir", str(self._data_dir)]
        done = subprocess.run(command, cwd=self._checkout, check=True, capture_output=True)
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
@click.option("--beside", type=click.Path(exists=True, path_type=Path), help="Another checkout.")
@click.option("--data", type=click.Path(exists=True, path_type=Path), default=prose.DATA)
@click.option("--rounds", default=5)
@click.option("--seconds", default=2, help="The length of a round on one server.")
@click.option("--connections", default=64)
def main(beside: Path | None, data: Path, rounds: int, seconds: int, connections: int) -> None:
    checkouts = {"this": ROOT, **({"other": beside} if beside else {})}
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as servers:
        folder, targets = Path(name), {}
        write_bodies(data, bodies := folder / "bodies.jsonl")
        for set_up, flags in SET_UPS.items():
            for label, checkout in checkouts.items():
                targets[set_up, label] = Target(checkout, flags, folder)
                servers.callback(targets[set_up, label].server.close)
        for _ in range(1 + rounds):
            for target in targets.values():
                target.load(bodies, seconds, connections)
        click.echo(f"{'':32} requests/s (range)      CPU µs each   MiB")
        for (set_up, label), target in targets.items():
            rates, cpu_us = target.rates[1:], target.cpu_us[1:]  # the first round warms up
            click.echo(
                f"{set_up:26} {label:5} {statistics.median(rates):6,.0f} "
                f"({min(rates):5,.0f} to {max(rates):5,.0f}) {statistics.median(cpu_us):10.0f} "
                f"{target.process.memory_info().rss / 2**20:8.0f}"
            )


if __name__ == "__main__":
    main()
