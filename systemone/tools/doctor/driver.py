"""Asks NVIDIA's driver for its GPUs, as CUDA programs see them: `CUDA_VISIBLE_DEVICES` holds."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

from msgspec import Struct

# From cuda.h.
CAPABILITY_ATTRIBUTES = (75, 76)
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA, DISPLAY_CONTROLLER = "0x10de", "0x03"


class Gpu(Struct, frozen=True):
    name: str
    capability: tuple[int, int]
    total_bytes: int
    # 0 where the card is too full or too busy to be asked.
    free_bytes: int


class Driver(Struct, frozen=True):
    # The newest CUDA that it runs.
    cuda: tuple[int, int]
    # What `cuInit` said; 0 is success.
    error: int
    gpus: list[Gpu]


def find_driver() -> Driver | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, count = c_int(), c_int()
    cuda.cuDriverGetVersion(byref(version))
    error = cuda.cuInit(0) or cuda.cuDeviceGetCount(byref(count))
    gpus = [_describe(cuda, index) for index in range(count.value)]
    return Driver((version.value // 1000, version.value % 1000 // 10), error, gpus)


def has_nvidia_card() -> bool:
    """Whether or not a driver runs it."""
    return any(
        (device / "vendor").read_text().strip() == NVIDIA
        and (device / "class").read_text().startswith(DISPLAY_CONTROLLER)
        for device in PCI_DEVICES.glob("*")
    )


def _describe(cuda: ctypes.CDLL, index: int) -> Gpu:
    device, major, minor, context = c_int(), c_int(), c_int(), c_void_p()
    name, total, free = ctypes.create_string_buffer(256), c_size_t(), c_size_t()
    cuda.cuDeviceGet(byref(device), index)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceTotalMem_v2(byref(total), device)
    for value, attribute in zip((major, minor), CAPABILITY_ATTRIBUTES, strict=True):
        cuda.cuDeviceGetAttribute(byref(value), attribute, device)
    if not cuda.cuDevicePrimaryCtxRetain(byref(context), device):
        cuda.cuCtxSetCurrent(context)
        cuda.cuMemGetInfo_v2(byref(free), byref(total))
        cuda.cuDevicePrimaryCtxRelease_v2(device)
    return Gpu(name.value.decode(), (major.value, minor.value), total.value, free.value)
