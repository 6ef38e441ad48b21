"""A classifier's training time, latency, throughput and memory: `train_serving.py DATA`.

The load comes from `wrk` on the same cores. sentence-transformers encodes the same texts in its own
batches, in rounds that alternate with the server's.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from train_quality import banking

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


def main(data: Path, folder: Path) -> None:
    from sentence_transformers import SentenceTransformer

    split = banking(data, each=10)
    questions, test = {"q": split.question}, split.test
    names = list(questions["q"]["criteria"])
    rows = [row | {"q": names[row["q"]]} for row in split.fit]
    started = time.perf_counter()
    path = systemone.train(rows, questions, folder / "triage", max_error=0.05, cache=False).path
    print(f"Training on {len(rows)} rows: {time.perf_counter() - started:.1f} s")

    texts = [row["state"] for row in random.Random(0).sample(test, 1_000)]
    bodies = folder / "bodies.jsonl"
    bodies.write_text("\n".join(json.dumps({"state": it, "questions": questions}) for it in texts))
    peer = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    peer.encode(texts[:64])
    server = ProcessServer(folder, "--model", "minilm", "--classifier", path, "--data-dir", folder)
    results: dict[str, list[float]] = {"p50 ms": [], "requests/s": [], "encode texts/s": []}
    try:
        for _ in range(ROUNDS):
            results["p50 ms"].append(load(server.url, bodies, 1)[1])
            results["requests/s"].append(load(server.url, bodies, 256)[0])
            time.sleep(1)  # the requests that wrk left behind are dropped
            started = time.perf_counter()
            peer.encode(texts)
            results["encode texts/s"].append(len(texts) / (time.perf_counter() - started))
        memory = psutil.Process(server.process.pid).memory_info().rss
    finally:
        server.close()
    for name, values in results.items():
        print(f"{name}: {statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})")
    print(f"The server's memory: {memory / 2**20:.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
