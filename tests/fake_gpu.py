"""Stand-ins for NVIDIA's libcuda and NVML, which describe a card and compute nothing.

`python -m tests.fake_gpu CARD COMMAND...` runs a command on such a card.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The name, the compute capability, and the MiB that CUDA reports.
CARDS = {
    "v100": ("Tesla V100-SXM2-32GB", (7, 0), 32_494),
    "t4": ("Tesla T4", (7, 5), 14_913),
    "rtx3070": ("NVIDIA GeForce RTX 3070", (8, 6), 7_840),
    "a100": ("NVIDIA A100-SXM4-40GB", (8, 0), 40_441),
    "h100": ("NVIDIA H100 80GB HBM3", (9, 0), 81_079),
    "b200": ("NVIDIA B200", (10, 0), 182_632),
    "rtx5090": ("NVIDIA GeForce RTX 5090", (12, 0), 32_109),
}
CARD_VARIABLE = "FAKE_GPU"

# With the signatures of cuda.h and nvml.h.
SOURCE = """
#include <stdio.h>
#define BYTES ((size_t)MIB << 20)
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = CUDA; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int d) { snprintf(name, size, NAME); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int d) { *bytes = BYTES; return 0; }
int cuDeviceGetAttribute(int *to, int key, int d) { *to = key == 75 ? MAJOR : MINOR; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int d) { return 0; }
int cuDevicePrimaryCtxRelease_v2(int d) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = BYTES - (300 << 20); return 0; }

/* vLLM's kernels link to these. */
#define UNSUPPORTED(name) int name() { return 801; }
UNSUPPORTED(cuCtxGetCurrent) UNSUPPORTED(cuGetErrorString) UNSUPPORTED(cuGetProcAddress_v2)
UNSUPPORTED(cuMemAddressFree) UNSUPPORTED(cuMemAddressReserve) UNSUPPORTED(cuMemCreate)
UNSUPPORTED(cuMemGetAllocationGranularity) UNSUPPORTED(cuMemMap) UNSUPPORTED(cuMemRelease)
UNSUPPORTED(cuMemSetAccess) UNSUPPORTED(cuMemUnmap) UNSUPPORTED(cuPointerGetAttribute)
UNSUPPORTED(cuTensorMapEncodeTiled)

int nvmlInit() { return 0; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **d) { *d = (void *)1; return 0; }
int nvmlDeviceGetName(void *d, char *name, int size) { return cuDeviceGetName(name, size, 0); }
int nvmlDeviceGetMemoryInfo(void *d, size_t *to) { to[0] = to[1] = BYTES; to[2] = 0; return 0; }
int nvmlDeviceGetCudaComputeCapability(void *d, int *major, int *minor) {
    *major = MAJOR; *minor = MINOR; return 0;
}
"""


def install(folder, card, cuda=(13, 0)):
    """Builds the libraries, and gives the variables with which a new process finds the card."""
    name, (major, minor), mib = CARDS[card]
    macros = {"NAME": f'"{name}"', "MAJOR": major, "MINOR": minor, "MIB": mib}
    macros["CUDA"] = 1000 * cuda[0] + 10 * cuda[1]
    build = ["cc", "-shared", "-fPIC", *(f"-D{key}={value}" for key, value in macros.items())]
    for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
        command = [*build, "-xc", "-", "-o", Path(folder, library)]
        subprocess.run(command, input=SOURCE, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder), CARD_VARIABLE: card}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(subprocess.call(sys.argv[2:], env=os.environ | install(folder, sys.argv[1])))
