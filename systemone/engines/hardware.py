"""What this machine can run, found without the seconds that importing torch takes."""

import ctypes
import functools
import re
from ctypes import byref, c_int, c_size_t, c_void_p
from importlib import metadata, util
from pathlib import Path

import psutil
from msgspec import Struct

GIB = 1 << 30
# From cuda.h.
CAPABILITY_ATTRIBUTES = (75, 76)
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA, DISPLAY_CONTROLLER = "0x10de", "0x03"
# In a container these hold its limit: cgroups version 2, then 1.
MEMORY_LIMITS = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]


class Gpu(Struct, frozen=True):
    # The driver's handle.
    device: int
    name: str
    capability: tuple[int, int]
    total_bytes: int

    def free_bytes(self) -> int:
        """Opens a CUDA context for a moment. 0 where the card is too full or too busy for one."""
        cuda, context, free = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_size_t()
        if not cuda.cuDevicePrimaryCtxRetain(byref(context), self.device):
            cuda.cuCtxSetCurrent(context)
            cuda.cuMemGetInfo_v2(byref(free), byref(c_size_t()))
            cuda.cuDevicePrimaryCtxRelease_v2(self.device)
        return free.value


class Driver(Struct, frozen=True):
    # The newest CUDA that it runs.
    cuda: tuple[int, int]
    # What `cuInit` said; 0 is success.
    error: int
    gpus: list[Gpu]


@functools.cache
def find_driver() -> Driver | None:
    """NVIDIA's driver, with the GPUs that CUDA programs see: `CUDA_VISIBLE_DEVICES` holds."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, count = c_int(), c_int()
    cuda.cuDriverGetVersion(byref(version))
    error = cuda.cuInit(0) or cuda.cuDeviceGetCount(byref(count))
    gpus = [_describe(cuda, index) for index in range(count.value)]
    return Driver((version.value // 1000, version.value % 1000 // 10), error, gpus)


def visible_gpus() -> list[Gpu]:
    return driver.gpus if (driver := find_driver()) else []


def has_nvidia_card() -> bool:
    """Whether or not a driver runs it."""
    return any(
        (device / "vendor").read_text().strip() == NVIDIA
        and (device / "class").read_text().startswith(DISPLAY_CONTROLLER)
        for device in PCI_DEVICES.glob("*")
    )


def usable_cores() -> int:
    """Within a container's CPU quota, which `os.cpu_count` and the math libraries ignore."""
    import joblib

    return int(joblib.cpu_count())


def free_memory() -> int:
    limits = [path.read_text().strip() for path in MEMORY_LIMITS if path.is_file()]
    return min([psutil.virtual_memory().available, *(int(n) for n in limits if n.isdigit())])


def vllm_device() -> str | None:
    """The device that the installed vLLM is built for, or None where there is no vLLM."""
    if util.find_spec("vllm") is None:
        return None
    try:
        return "cpu" if "cpu" in metadata.version("vllm") else "cuda"
    except metadata.PackageNotFoundError:
        return "cpu"  # the CPU build is a distribution of another name


def cuda_of_torch() -> tuple[int, int] | None:
    """Read as text: a torch built for another machine may fail to import."""
    if (torch := util.find_spec("torch")) is None or torch.origin is None:
        return None
    source = Path(torch.origin).with_name("version.py").read_text()
    found = re.search(r"^cuda\b.*= ['\"](\d+)\.(\d+)", source, re.MULTILINE)
    return (int(found[1]), int(found[2])) if found else None


def _describe(cuda: ctypes.CDLL, index: int) -> Gpu:
    device, major, minor = c_int(), c_int(), c_int()
    name, total = ctypes.create_string_buffer(256), c_size_t()
    cuda.cuDeviceGet(byref(device), index)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceTotalMem_v2(byref(total), device)
    for value, attribute in zip((major, minor), CAPABILITY_ATTRIBUTES, strict=True):
        cuda.cuDeviceGetAttribute(byref(value), attribute, device)
    return Gpu(device.value, name.value.decode(), (major.value, minor.value), total.value)
