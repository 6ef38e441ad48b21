"""Returns the memory of a stopped engine to the operating system."""

import ctypes
import gc


def release_memory() -> None:
    # A model's modules refer to each other, and the server freezes what it has loaded.
    frozen = gc.get_freeze_count()
    gc.unfreeze()
    gc.collect()
    if frozen:
        gc.freeze()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed pages
        trim(0)
