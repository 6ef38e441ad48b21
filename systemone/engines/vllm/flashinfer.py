"""Keeps vLLM away from FlashInfer unless its kernels are installed ready-built.

pip installs FlashInfer without them. It would then compile them with nvcc, or download them, as the
engine starts. vLLM chooses it in many places (attention, MoE, all-reduce, FP8), and in each of them
has another kernel for when FlashInfer is not installed.
"""

import importlib.util
import os
import sys
from typing import Any

# Tells vLLM's child processes to hide it too.
HIDDEN_VARIABLE = "_SYSTEMONE_NO_FLASHINFER"
KERNEL_PACKAGES = ("flashinfer_cubin", "flashinfer_jit_cache")


def is_allowed(engine_args: dict[str, Any]) -> bool:
    """Whether its kernels are installed, or the user has asked for it by name."""
    is_named = "flashinfer" in repr(engine_args).lower()
    return is_named or all(map(importlib.util.find_spec, KERNEL_PACKAGES))


def hide() -> None:
    os.environ[HIDDEN_VARIABLE] = "1"
    sys.modules["flashinfer"] = None  # type: ignore[assignment]  # Python's mark for "not installed"
