"""A classifier's training time, latency, throughput and memory: `train_serving.py DATA CASE...`.

The load comes from `wrk` on the same cores. sentence-transformers encodes the same texts in its own
batches, in rounds that alternate with the server's.
"""

import argparse
import base64
import json
import random
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from train_quality import banking, clothing

import systemone
from tests.servers import ProcessServer

ROUNDS = 3
SECONDS = 5


def load(url: str, bodies: Path, connections: int) -> tuple[float, float]:
    """Requests a second, and the median latency in milliseconds."""
    command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}", "--timeout", "30", "--script"]
    command += [Path(__file__).with_name("front_end.lua"), f"{url}/v1/systemone", "--", bodies, "0"]
    output = subprocess.check_output(command, text=True)
    requests, microseconds, failed, median = json.loads(output.splitlines()[-1])
    assert not failed, output
    return requests / microseconds * 1e6, median / 1e3


def texts(data: Path, folder: Path) -> None:
    from sentence_transformers import SentenceTransformer

    split = banking(data, each=10)
    questions, rows, test = {"q": split.question}, split.rows, split.test
    started = time.perf_counter()
    path = systemone.train(rows, questions, folder / "triage", max_error=0.05, cache=False).path
    print(f"Training on {len(rows)} rows: {time.perf_counter() - started:.1f} s")

    states = [row["state"] for row in random.Random(0).sample(test, 1_000)]
    bodies = folder / "bodies.jsonl"
    bodies.write_text("\n".join(json.dumps({"state": it, "questions": questions}) for it in states))
    peer = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    peer.encode(states[:64])
    server = ProcessServer(folder, "--model", "minilm", "--classifier", path, "--data-dir", folder)
    results: dict[str, list[float]] = {"p50 ms": [], "requests/s": [], "encode texts/s": []}
    try:
        for _ in range(ROUNDS):
            results["p50 ms"].append(load(server.url, bodies, 1)[1])
            results["requests/s"].append(load(server.url, bodies, 256)[0])
            time.sleep(1)  # the requests that wrk left behind are dropped
            started = time.perf_counter()
            peer.encode(states)
            results["encode texts/s"].append(len(states) / (time.perf_counter() - started))
        memory = psutil.Process(server.process.pid).memory_info().rss
    finally:
        server.close()
    for name, values in results.items():
        print(f"{name}: {statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})")
    print(f"The server's memory: {memory / 2**20:.0f} MiB")


def latency(folder: Path, path: Path, members: list[dict[str, object]]) -> None:
    bodies = folder / "bodies.jsonl"
    bodies.write_text("\n".join(json.dumps({"model": path.name, **it}) for it in members))
    server = ProcessServer(folder, "--model", "minilm", "--classifier", path, "--data-dir", folder)
    try:
        median = statistics.median(load(server.url, bodies, 1)[1] for _ in range(ROUNDS))
    finally:
        server.close()
    print(f"p50 over HTTP: {median:.1f} ms; the file has {path.stat().st_size / 2**20:.1f} MiB")


def timed(name: str, *arguments: Any, **options: Any) -> Path:
    started, cpu = time.perf_counter(), time.process_time()
    result = systemone.train(*arguments, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{name}: {time.perf_counter() - started:.0f} s, {time.process_time() - cpu:.0f} s of CPU, "
        f"at most {peak:.1f} GiB; chose {' + '.join(result.chosen)}",
        flush=True,
    )
    return result.path


def photos(data: Path, folder: Path) -> None:
    split = clothing(data, 0)
    path = timed("200 photos", split.rows, {"q": split.question}, folder / "c", **split.options)
    files = (base64.b64encode(Path(it["image"]).read_bytes()).decode() for it in split.test)
    latency(folder, path, [{"state": "", "images": [it]} for it in files])


def many_rows(data: Path, folder: Path) -> None:
    """Each message ten times, with another reference. Only time and memory mean anything."""
    split = banking(data)
    rows = [row | {"state": f"{row['state']} #{n}"} for n in range(10) for row in split.rows]
    path = timed(f"{len(rows):,} rows", rows, {"q": split.question}, folder / "c", max_error=0.05)
    latency(folder, path, [{"state": it["state"]} for it in split.test])


def blanks(data: Path, folder: Path) -> None:
    """40 nouls on 10,000 rows. The first run fills the cache of embeddings."""
    questions = {f"q{n}": {"type": "noul", "instructions": f"Is it {n}?"} for n in range(40)}
    for name, blank in (("First run", False), ("No blanks", False), ("A blank each", True)):
        rows = [
            {"state": row["state"]}
            | {f"q{n}": row["q"] % 40 == n for n in range(40) if not (blank and at == n)}
            for at, row in enumerate(banking(data).fit)
        ]
        timed(name, rows, questions, folder / "c")


if __name__ == "__main__":
    cases = {it.__name__: it for it in (texts, photos, many_rows, blanks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="+", choices=cases)
    arguments = parser.parse_args()
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as temporary:
            cases[case](arguments.data, Path(temporary))
