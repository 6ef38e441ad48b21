import asyncio
import os
import signal
from functools import partial
from pathlib import Path

import pytest

from systemone.config.loading import load_settings
from systemone.fit.compare.candidates import MemoryMeter, run_isolated
from systemone.protocol.errors import SetupError


def test_work_is_done_in_another_process(tmp_path):
    run_isolated(partial(Path.touch, tmp_path / "done"))
    assert (tmp_path / "done").exists()


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (partial(signal.raise_signal, signal.SIGKILL), "ended by SIGKILL, .* out of memory"),
        (partial(int, "x"), "ValueError: invalid literal"),
        (partial(load_settings, "none.yaml"), "^none.yaml"),
    ],
)
def test_any_failure_becomes_an_error_with_its_cause(work, message):
    with pytest.raises(SetupError, match=message):
        run_isolated(work)


def test_it_counts_what_was_allocated_and_the_growth_on_every_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncat {tmp_path}/used\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "used").write_text("100\n[N/A]\n0\n")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    async def measure(size):
        meter = MemoryMeter()
        async with meter.sampling():
            meter.held = b"x" * size
            (tmp_path / "used").write_text("1100\n[N/A]\n24\n")
        return meter

    small, large = asyncio.run(measure(0)), asyncio.run(measure(64 << 20))
    assert large.resident_bytes - small.resident_bytes > 48 << 20
    assert (small.gpu_bytes, large.gpu_bytes) == (1 << 30, None)
