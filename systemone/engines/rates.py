"""Measures how fast a device multiplies matrices and reads its memory."""

import time
from collections.abc import Callable

# The side of a product large enough to keep the device's arithmetic units busy.
MATRIX_SIDE = {"cuda": 8_192, "cpu": 1_024}
# Far larger than any cache.
READ_BYTES = 1 << 30
TIMINGS = {"cuda": 10, "cpu": 3}


def measure_rates(device: str, dtype: str) -> tuple[float, float]:
    """FLOP/s and bytes a second, each the best of several timings."""
    import torch

    def best(work: Callable[[], object]) -> float:
        timings = []
        for _ in range(TIMINGS[device]):
            started = time.perf_counter()
            work()
            if device == "cuda":
                torch.cuda.synchronize()
            timings.append(time.perf_counter() - started)
        return min(timings)

    side = MATRIX_SIDE[device]
    # Most CPUs only emulate 16-bit products, and an engine's own kernels may well be faster.
    kind = getattr(torch, dtype) if device == "cuda" else torch.float32
    matrix = torch.randn(side, side, device=device, dtype=kind)
    block = torch.ones(READ_BYTES // 4, device=device, dtype=torch.float32)
    return 2 * side**3 / best(lambda: matrix @ matrix), block.nbytes / best(block.sum)
