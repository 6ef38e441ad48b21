"""What this machine can run, found without the seconds that importing torch takes."""

import ctypes
import functools
import importlib.metadata
import importlib.util


def usable_cores() -> int:
    """Within a container's CPU quota, which `os.cpu_count` and the math libraries ignore."""
    import joblib

    return int(joblib.cpu_count())


@functools.cache
def has_cuda_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


def gpu_memory() -> int:
    """The first GPU's total memory in bytes. Asking for it creates no CUDA context."""
    driver, device, total = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_size_t()
    driver.cuInit(0)
    driver.cuDeviceGet(ctypes.byref(device), 0)
    driver.cuDeviceTotalMem_v2(ctypes.byref(total), device)
    return total.value


def vllm_device() -> str | None:
    """The device that the installed vLLM is built for, or None where there is no vLLM."""
    if importlib.util.find_spec("vllm") is None:
        return None
    try:
        return "cpu" if "cpu" in importlib.metadata.version("vllm") else "cuda"
    except importlib.metadata.PackageNotFoundError:
        return "cpu"  # the CPU build is a distribution of another name
