"""What is compared: models, classifiers and servers, and the process that each is loaded in."""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Literal

import psutil
from msgspec import Struct, structs

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.config.logs import configure_logging
from systemone.config.settings import LogSettings
from systemone.config.versioned import fingerprint
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.sdk.backends import Backend, connect, keys_for
from systemone.sdk.client import Client
from systemone.sdk.rows.job import BatchJob
from systemone.version import VERSION as RELEASE


class Candidate(Struct, frozen=True):
    name: str
    kind: Literal["model", "classifier", "server"]
    given: str
    # More arguments for `connect`.
    options: dict[str, Any]

    def connect(self, job: BatchJob) -> Backend:
        if self.kind == "server":
            url, _, model = self.given.partition("#")
            return Client(url, model=model or None, **self.options)
        if self.kind == "model":
            return connect(self.given, classifier=None, **self.options)
        asked: dict[str, Any] = {
            "only_questions": job.fixed_questions,
            "with_images": job.has_images,
        }
        return connect(classifier=[self.given], **asked, **self.options)

    def digest(self) -> str:
        """Changes with its settings and its files, so that a resumed run uses no stale answers."""
        if self.kind == "server":
            return fingerprint(self.kind, self.given)
        settings, entry = load_settings(self.options["config"]), None
        paths = [*settings.calibration, self.given]
        if self.kind == "model":
            entry = load_catalog(settings.catalog).find(self.given)
            paths[-1:] = [*entry.calibration, *filter(None, [entry.source.folder])]
        backend = self.options["engine"], self.options["dtype"], RELEASE
        return fingerprint(self.kind, self.given, entry, settings, backend, [*map(_files, paths)])


def list_candidates(
    models: Sequence[str],
    classifiers: Sequence[str],
    urls: Sequence[str],
    keys: Sequence[str],
    timeout: float | None,
    **local: str | None,
) -> list[Candidate]:
    """`local` has the engine, the dtype and the config of the candidates that are loaded here."""
    keys = keys_for(urls, keys)
    load_settings(local["config"])  # a mistake in them is no one candidate's failure
    options = {**local, "timeout": timeout}
    candidates = [
        *(Candidate(Path(it).name or it, "model", it, options) for it in models),
        *(Candidate(Path(it).name or it, "classifier", it, options) for it in classifiers),
    ]
    for url, key in zip(urls, keys, strict=True):
        remote = {"api_key": key, "timeout": timeout}
        without_password = re.sub(r"(^|//)[^/]*@", r"\1", url)
        candidates.append(Candidate(without_password, "server", url, remote))
    if len(candidates) < 2:
        raise SetupError("give at least two candidates, with --model, --classifier or --url")
    return _with_distinct_names(candidates)


def _with_distinct_names(candidates: list[Candidate]) -> list[Candidate]:
    counts = Counter(it.name for it in candidates)
    renamed = [
        structs.replace(it, name=it.given) if counts[it.name] > 1 and it.kind != "server" else it
        for it in candidates
    ]
    name, count = Counter(it.name for it in renamed).most_common(1)[0]
    if count > 1:
        raise SetupError(f"`{name}` is given twice; keep one, or write a path as ./{name}")
    return renamed


def _files(given: str) -> list[tuple[str, int, int]]:
    path = Path(given).expanduser()
    files = sorted(it for it in (path, *path.rglob("*")) if it.is_file())
    return [(str(it), it.stat().st_size, it.stat().st_mtime_ns) for it in files]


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
