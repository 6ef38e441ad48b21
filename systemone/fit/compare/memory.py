"""Samples the memory that a loaded model takes while it answers."""

import asyncio
import contextlib
import subprocess
from collections.abc import AsyncIterator

import psutil

SAMPLE_SECONDS = 0.2


class MemoryMeter:
    """Create it before the model loads, in a process that does nothing else."""

    def __init__(self) -> None:
        self.resident_bytes = 0
        # None where the model took none.
        self.gpu_bytes: int | None = None
        self._gpu_before = gpu_bytes_used()

    @contextlib.asynccontextmanager
    async def sampling(self) -> AsyncIterator[None]:
        """Enter it once the model has loaded: a first load may also download and convert it."""
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]

        async def keep_sampling() -> None:
            while True:
                self._sample(processes)
                await asyncio.sleep(SAMPLE_SECONDS)

        task = asyncio.create_task(keep_sampling())
        try:
            yield
        finally:
            task.cancel()
        self._sample(processes)
        self.gpu_bytes = max(0, gpu_bytes_used() - self._gpu_before) or None

    def _sample(self, processes: list[psutil.Process]) -> None:
        total = 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        self.resident_bytes = max(self.resident_bytes, total)


def gpu_bytes_used() -> int:
    """On all cards together. In a container, the driver does not say which process holds it."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return 0
    return sum(int(mebibytes) << 20 for mebibytes in listing.stdout.split() if mebibytes.isdigit())
