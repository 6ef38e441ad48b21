import asyncio
import os

from systemone.fit.compare.memory import MemoryMeter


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
