"""Runs a function in a new process, so that its memory is its own and its crash ends only it."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from systemone.config.logs import configure_logging
from systemone.config.settings import LogSettings
from systemone.protocol.errors import SetupError, SystemOneError

log = logging.getLogger(__name__)

GRACE_SECONDS = 15


def run_isolated(work: Callable[[], None]) -> None:
    """`work` must be picklable. Any failure of it is raised as a `SetupError`."""
    context = multiprocessing.get_context("spawn")
    errors, sender = context.Pipe(duplex=False)
    process = context.Process(target=_main, args=[work, sender])
    with errors, sender:
        process.start()
        try:
            while process.is_alive() and not errors.poll():
                process.join(0.2)
            message = errors.recv() if errors.poll() else None
        finally:
            _stop(process)
    if message or process.exitcode:
        raise SetupError(message or _describe_exit(process.exitcode or 0))


def _stop(process: BaseProcess) -> None:
    try:
        process.terminate()
        process.join(GRACE_SECONDS)
    finally:
        process.kill()
        process.join()


def _describe_exit(status: int) -> str:
    if status > 0:
        return f"its process exited with status {status}"
    hint = ", as happens when the machine runs out of memory" * (-status == signal.SIGKILL)
    return f"its process was ended by {signal.Signals(-status).name}{hint}"


def _main(work: Callable[[], None], errors: Connection) -> None:
    # Ctrl-C reaches the parent too, which sends SIGTERM. Two interrupts would cut the clean-up.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_logging(LogSettings(format="text"))
    try:
        work()
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGTERM) from None
    except (SetupError, SystemOneError) as error:
        message = str(error)
    except Exception as error:  # a model's libraries raise their own
        log.exception("The candidate failed unexpectedly")
        message = f"{type(error).__name__}: {error}"
    else:
        return
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    errors.send(message)


def _exit_with_parent() -> None:
    """After a SIGKILL of the command, this would keep the model's memory and the journal's lock."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
