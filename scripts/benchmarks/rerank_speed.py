"""`/v1/rerank` over HTTP against sentence-transformers' `CrossEncoder`: `rerank_speed.py`.

Both get the same pairs and cores, in alternating rounds. The peer runs in this process.
"""

import random
import statistics
import tempfile
import time
from functools import partial

from sentence_transformers import CrossEncoder

from tests.servers import ROOT, ProcessServer

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How do I choose a model for a small machine?"
ROUNDS = 5
# Documents in a request, and the range of their lengths in words.
WORKLOADS = [(10, 10, 30), (100, 10, 30), (50, 40, 120), (10, 200, 260)]


def main(server: ProcessServer) -> None:
    peer, generator = CrossEncoder(MODEL, device="cpu"), random.Random(0)
    words = [it for it in (ROOT / "README.md").read_text().split() if it.isalpha()]

    def ours(documents: list[str]) -> None:
        body = {"query": QUERY, "documents": documents}
        server.http.post("/v1/rerank", json=body).raise_for_status()

    for count, shortest, longest in WORKLOADS:
        times: tuple[list[float], list[float]] = [], []
        for _ in range(ROUNDS + 1):  # the first warms up
            lengths = (generator.randint(shortest, longest) for _ in range(count))
            documents = [" ".join(generator.choices(words, k=length)) for length in lengths]
            for rank, own in zip((ours, partial(peer.rank, QUERY)), times, strict=True):
                started = time.perf_counter()
                rank(documents)
                own.append(time.perf_counter() - started)
        served, direct = (statistics.median(own[1:]) * 1000 for own in times)
        print(
            f"{count} documents of {shortest} to {longest} words: {served:.0f} ms, "
            f"CrossEncoder {direct:.0f} ms, {direct / served:.2f} times as fast",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        started = ProcessServer(folder, "--model", MODEL, "--data-dir", folder)
        try:
            main(started)
        finally:
            started.close()
