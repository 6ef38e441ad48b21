"""What keys and credits cost: `systemone bench` on servers whose engine returns at once.

    python scripts/benchmarks/metering.py [flags of `systemone bench`]

Run it from a checkout with the development tools. The data folders are made under $TMPDIR, so
point that at the kind of disk that you mean to measure.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.servers import ProcessServer

SYSTEMONE = [sys.executable, "-m", "systemone"]
# The flags of `accounts set` on each server that has keys.
ACCOUNTS = {"keys": [], "metered": ["--credits", "1000000000", "--rate", "1000000"]}
# A real tokenizer, because its work is part of the front end's.
MODEL = ["--model", "smollm2-135m"]
BENCH = ["--workload", "ticket", "--concurrency", "1,64", "--seconds", "2", "--repeats", "5"]


def make_key(data_dir: Path, limits: list[str]) -> str:
    def run(*words: str) -> str:
        command = [*SYSTEMONE, *words, "--data-dir", str(data_dir)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    run("accounts", "set", "bench", *limits)
    return run("keys", "create", "--account", "bench")


def main(flags: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        targets = []
        for name in ("open", *ACCOUNTS):
            data_dir = Path(folder, name)
            key = make_key(data_dir, ACCOUNTS[name]) if name in ACCOUNTS else "none"
            server = ProcessServer(folder, *MODEL, "--data-dir", data_dir, instant=True)
            servers.callback(server.close)
            targets += ["--url", f"{name}={server.url}", "--key", key]
        return subprocess.run([*SYSTEMONE, "bench", *MODEL, *targets, *(flags or BENCH)]).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
