"""`BatchPredictor` on a local Ray cluster, which loses a worker on the way."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import ray

import systemone
from tests.servers import ROOT

TICKETS = ROOT / "examples/tickets"
ROWS = 4_000


def test_the_rows_are_those_of_batch_although_a_worker_is_killed(tmp_path, monkeypatch):
    questions = json.loads((TICKETS / "questions.json").read_text())
    with (TICKETS / "fit.csv").open() as file:
        rows = [{"state": row.pop("text"), **row} for row in csv.DictReader(file)]
    triage = str(systemone.train(rows, questions, tmp_path / "triage", max_error=0.1).path)
    texts = [f"{rows[n % len(rows)]['state']} Order {n}." if n % 500 else "" for n in range(ROWS)]
    pd.DataFrame({"id": range(ROWS), "text": texts}).to_parquet(table := tmp_path / "in.parquet")
    command = [sys.executable, "-m", "systemone", "batch", table, "--state", "text"]
    command += ["--questions", TICKETS / "questions.json", "--classifier", triage]
    started = time.perf_counter()
    assert subprocess.run([*command, "--out", tmp_path / "batch.parquet"]).returncode == 3
    print(f"batch: {time.perf_counter() - started:.1f} s")

    class Mortal(systemone.BatchPredictor):
        """The first to meet row 2,000 dies with its batch answered and not yet returned."""

        def __call__(self, batch):
            answered = super().__call__(batch)
            if 2_000 in answered["id"].to_pylist() and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return answered

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    with ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=200 << 20):
        started = time.perf_counter()
        ray.data.read_parquet(table, override_num_blocks=8).map_batches(
            Mortal,
            fn_constructor_args=["text", questions],
            fn_constructor_kwargs={"classifier": [triage]},
            batch_format="pyarrow",
            batch_size=500,
            compute=ray.data.ActorPoolStrategy(size=2),
        ).write_parquet(tmp_path / "ray")
        print(f"Ray Data, with the kill: {time.perf_counter() - started:.1f} s")

    assert (tmp_path / "killed").exists()
    wanted = pd.read_parquet(tmp_path / "batch.parquet", dtype_backend="numpy_nullable")
    given = pd.read_parquet(tmp_path / "ray", dtype_backend="numpy_nullable")
    given = given.sort_values("id", ignore_index=True)
    for frame in (wanted, given):
        frame["error"] = frame["error"].notna()  # `batch` names the column
    assert (given["error"].sum(), given["team.accept"].any()) == (ROWS // 500, True)
    pd.testing.assert_frame_equal(given, wanted, check_dtype=False, atol=1e-4)
