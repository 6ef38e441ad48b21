"""Requests a second on one core, with a real tokenizer and an engine that returns at once.

    python scripts/benchmarks/front_end.py [--against CHECKOUT] [--postgres]

With either flag, the servers take turns, and each round is compared with the first server's.
Run it from a checkout with the development tools, on Linux with two cores or more and `wrk`. The
data folders are made under $TMPDIR, so point that at the kind of disk that you mean to measure.
"""

import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[2]))

import prose

from tests.postgres import Postgres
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

    def __init__(self, folder: Path, root: Path = ROOT, **variables: str) -> None:
        self._data_dir = tempfile.mkdtemp(dir=folder)
        self._root, self._env = root, os.environ | {"PYTHONPATH": str(root)} | variables
        self._key, self._seeds = "none", itertools.count()
        flags = ("--model", MODEL, "--data-dir", self._data_dir)
        self.server = ProcessServer(folder, *flags, instant=True, env=self._env, root=root)
        self.process = psutil.Process(self.server.process.pid)
        for thread in self.process.threads():
            os.sched_setaffinity(thread.id, [min(os.sched_getaffinity(0))])

    def use_account(self, name: str, flags: list[str]) -> None:
        self._run("accounts", "set", name, *flags)
        self._key = self._run("keys", "create", "--account", name)
        wait_until(lambda: self.server.post().status_code == 401)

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
        done = subprocess.run(
            command, cwd=self._root, env=self._env, check=True, capture_output=True
        )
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
@click.option("--against", type=click.Path(exists=True, path_type=Path), help="Another checkout.")
@click.option("--postgres", is_flag=True, help="Add a server on a PostgreSQL that runs beside wrk.")
def main(
    data: Path, rounds: int, seconds: int, connections: int, against: Path | None, postgres: bool
) -> None:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        write_bodies(data, bodies := Path(name, "bodies.jsonl"))
        targets: dict[str, Target] = {}

        def start(label: str, root: Path = ROOT, **variables: str) -> None:
            targets[label] = Target(Path(name), root, **variables)
            stack.callback(targets[label].server.close)
            targets[label].load(bodies, 3 * seconds, connections)  # fills the caches

        if against:
            start(against.name, against.resolve())
        start("SQLite")
        if postgres:
            database = stack.enter_context(contextlib.closing(Postgres()))
            psutil.Process(database.process.pid).cpu_affinity([max(os.sched_getaffinity(0))])
            start("PostgreSQL", SYSTEMONE_DATABASE_URL=database.url)
        click.echo(f"{'':39} requests/s (range)   ratio   CPU µs each   ratio    MiB")
        for set_up, flags in SET_UPS.items():
            results: dict[str, list[tuple[float, float]]] = {label: [] for label in targets}
            for target in targets.values() if flags is not None else ():
                target.use_account(set_up, flags)
            for _ in range(rounds):
                for label in random.sample(list(targets), len(targets)):
                    results[label].append(targets[label].load(bodies, seconds, connections))
            first = np.array(next(iter(results.values())))
            for label, own in results.items():
                (rate, cpu_us), ratios = np.median(own, axis=0), np.median(own / first, axis=0)
                click.echo(
                    f"{set_up:26} {label:10} {rate:6,.0f} ({min(own)[0]:5,.0f} to "
                    f"{max(own)[0]:5,.0f}) {ratios[0]:5.2f} {cpu_us:13.0f} {ratios[1]:7.2f} "
                    f"{targets[label].process.memory_info().rss / 2**20:6.0f}"
                )


if __name__ == "__main__":
    main()
