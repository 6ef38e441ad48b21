"""What we run in the processes that vLLM spawns: the engine core and its workers.

This is their `__main__` module, so it runs before they import vLLM.
"""

import contextlib
import faulthandler
import logging
import os
import sys
import threading
import time
from typing import Any, TextIO

import psutil

SERVER_PID_VARIABLE = "_SYSTEMONE_SERVER_PID"
# Names the file in which a child says why it failed. vLLM tells the server only that it did.
CAUSE_VARIABLE = "_SYSTEMONE_CAUSE"
# Where vLLM logs the exceptions that end a core or a worker.
FATAL_LOGGERS = ("vllm.v1.engine.core", "vllm.v1.executor.multiproc_executor")
NO_FLASHINFER_VARIABLE = "_SYSTEMONE_NO_FLASHINFER"


class InvariantHead:
    """A `worker_extension_cls` that makes a float32 head's product independent of its batch.

    vLLM gives this product its batch-invariant kernel only on cards of capability 8.x.
    """

    invariant_head: Any = None

    def init_worker_extension(self) -> None:
        import torch
        from vllm.model_executor.determinism.batch_invariant import mm_dtype_batch_invariant
        from vllm.platforms import current_platform

        if not current_platform.is_device_capability_family(80):
            self.invariant_head = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
            self.invariant_head.impl("aten::mm.dtype", mm_dtype_batch_invariant, "CUDA")


def hide_flashinfer() -> None:
    """vLLM has no one switch for it, but has another kernel wherever it is not installed."""
    os.environ[NO_FLASHINFER_VARIABLE] = "1"
    sys.modules["flashinfer"] = None  # type: ignore[assignment]  # Python's mark for "not installed"


def exit_with(server: psutil.Process) -> None:
    """vLLM's core outlives a SIGKILL of its parent, and would keep the GPU."""
    try:
        while server.is_running() and server.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    finally:
        for worker in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):  # it may have gone with its own parent
                worker.kill()
        os._exit(1)


def record_failures(causes: TextIO) -> None:
    def record(entry: logging.LogRecord) -> bool:
        if entry.exc_info and (error := entry.exc_info[1]):
            while error.__cause__ is not None:
                error = error.__cause__
            print(f"{type(error).__name__}:", *str(error).split(), file=causes, flush=True)
        return True

    for name in FATAL_LOGGERS:
        logging.getLogger(name).addFilter(record)
    faulthandler.enable(causes)  # for a crash in native code


def main() -> None:
    server = int(os.environ[SERVER_PID_VARIABLE])
    threading.Thread(target=exit_with, args=[psutil.Process(server)], daemon=True).start()
    if os.getppid() == server:
        os.setsid()  # Ctrl-C is for the server, which lets the work in flight finish
    os.dup2(2, 1)  # standard output is for answers
    if NO_FLASHINFER_VARIABLE in os.environ:
        hide_flashinfer()
    # The server removes the name once the engine has started, and keeps the file open.
    if os.path.exists(path := os.environ[CAUSE_VARIABLE]):
        record_failures(open(path, "a"))  # noqa: SIM115


if __name__ == "__mp_main__":  # multiprocessing's name for `__main__` in a spawned process
    main()
