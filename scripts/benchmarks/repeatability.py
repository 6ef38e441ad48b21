"""How far a request's answer moves between running alone and in a full batch.

    python scripts/benchmarks/repeatability.py [flags of `systemone serve`]

Each way gets a server of its own, so that neither finds the other's states in its cache.
"""

import itertools
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[2]))

from systemone.tools.bench.workloads import SHAPES, synthetic
from tests.servers import ROOT, ProcessServer

REQUESTS = 24


def answers(bodies: list[bytes], at_once: int, flags: list[str]) -> list[list[float]]:
    """Every question's probabilities."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(at_once) as pool:
        patient = ROOT / "tests/patient.yaml"
        server = ProcessServer(folder, "--config", patient, "--data-dir", folder, *flags)
        try:
            started = time.perf_counter()
            replies = [reply.raise_for_status().json() for reply in pool.map(server.post, bodies)]
            print(
                f"{at_once} at once: {len(bodies) / (time.perf_counter() - started):.2f} a second"
            )
        finally:
            server.close()
    return [probabilities(answer) for reply in replies for answer in reply["answers"].values()]


def probabilities(answer: dict[str, Any]) -> list[float]:
    if answer["type"] == "noul":
        return [answer["noul"], 1 - answer["noul"]]
    return list(answer["probabilities"].values())


if __name__ == "__main__":
    tickets = itertools.islice(synthetic("", SHAPES["ticket"]).requests, REQUESTS)
    bodies = [ticket.body for ticket in tickets]
    alone, batched = (answers(bodies, at_once, sys.argv[1:]) for at_once in (1, REQUESTS))
    pairs = list(zip(alone, batched, strict=True))
    moves = [max(abs(p - q) for p, q in zip(*pair, strict=True)) for pair in pairs]
    flips = sum(one.index(max(one)) != other.index(max(other)) for one, other in pairs)
    print(f"An answer moves by {statistics.median(moves):.1e} (median), {max(moves):.1e} (most)")
    print(f"The likeliest option changes in {flips} of {len(pairs)} questions")
