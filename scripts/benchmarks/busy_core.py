"""A ticket's latency on SmolVLM-500M, idle and beside a program that keeps one core busy.

python scripts/benchmarks/busy_core.py
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid

from tests.servers import TICKET, ProcessServer

REQUESTS = 5


def median_seconds(server: ProcessServer) -> float:
    times = []
    for _ in range(REQUESTS):
        # A new state each time, so that the cache does not have it.
        body = json.dumps(TICKET | {"state": f"{uuid.uuid4().hex[:6]} {TICKET['state']}"})
        started = time.perf_counter()
        server.post(body).raise_for_status()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main(folder: str) -> None:
    os.environ["SYSTEMONE_BACKEND_ORDERS"] = "1"
    server = ProcessServer(folder, "--data-dir", folder, "--model", "smolvlm-500m")
    try:
        idle = median_seconds(server)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                busy = median_seconds(server)
            finally:
                other.kill()
    finally:
        server.close()
    print(f"{idle:.2f} s idle, {busy:.2f} s busy, {busy / idle:.1f} times", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
