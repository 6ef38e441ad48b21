"""Times what `scripts/bench` leaves out, without a server: `entry_points.py [CASE...]`.

The engine follows the SYSTEMONE_ variables. Each request has a state that no cache has seen.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from systemone import SystemOne
from systemone.tools.bench.workloads import SHAPES, RequestShape, synthetic

CASES = {
    "ticket": SHAPES["ticket"],
    "77-options": RequestShape(30, 1, options=77),
    "255-options": RequestShape(30, 1, options=255),
    "255-options-long": RequestShape(4_000, 1, options=255),
    "photo": RequestShape(10, 1, kind="photo"),
    "photo-8": SHAPES["photo"],
    "field": RequestShape(100, 1, kind="fields"),
    "fields-8": SHAPES["extraction"],
    "fields-8-long": RequestShape(8_000, 8, kind="fields"),
}
COMMANDS = ["ask", "batch"]
SECONDS = 2


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def bodies(shape: RequestShape) -> Callable[[], dict]:
    requests = synthetic("", shape).requests
    return lambda: json.loads(next(requests).body)


def in_process(one: SystemOne, shape: RequestShape) -> str:
    call, fresh = one.extract if shape.kind == "fields" else one.decide, bodies(shape)
    call(**fresh())
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        times.append(timed(partial(call, **fresh())))
    return f"p50 {statistics.median(times) * 1000:,.1f} ms of {len(times)}"


def command(name: str, flags: list[str], rows: int) -> str:
    """From the start of the process, so with the imports and the model's loading."""
    fresh = bodies(RequestShape(30, 2, options=2))
    with tempfile.TemporaryDirectory() as folder:
        files = {"request.json": fresh(), "questions.json": fresh()["questions"]}
        for file, content in files.items():
            Path(folder, file).write_text(json.dumps(content))
        states = (json.dumps({"state": fresh()["state"]}) for _ in range(rows))
        Path(folder, "in.jsonl").write_text("\n".join(states))
        table = ["in.jsonl", "--questions", "questions.json", "--out", "out.csv"]
        line = [sys.executable, "-m", "systemone", name, *flags]
        line += table if name == "batch" else ["request.json"]
        seconds = timed(partial(subprocess.run, line, cwd=folder, check=True, capture_output=True))
    return f"{seconds:.1f} s" + (f" for {rows:,} rows" if name == "batch" else "")


@click.command(help=__doc__)
@click.option("--model", help="A name, or a folder's whole path.")
@click.option("--rows", default=100, show_default=True, help="For `batch`.")
@click.argument("cases", nargs=-1, type=click.Choice([*CASES, *COMMANDS]))
def main(model: str | None, rows: int, cases: tuple[str, ...]) -> None:
    cases = cases or (*CASES, *COMMANDS)
    with SystemOne(model) as one:
        for name in filter(CASES.__contains__, cases):
            click.echo(f"{name} ({CASES[name]}): {in_process(one, CASES[name])}")
    for name in filter(COMMANDS.__contains__, cases):
        click.echo(f"{name}: {command(name, ['--model', model] if model else [], rows)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:  # keeps these decisions out of the user's own
        os.environ["SYSTEMONE_DATA_DIR"] = data
        main()
