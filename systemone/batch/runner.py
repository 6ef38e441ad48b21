"""Asks about many rows at once, and gives the results back in the rows' order."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable

from msgspec import Struct
from tqdm import tqdm

from systemone.batch.job import Job
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Diagnostics, Response
from systemone.sdk.backends import Backend
from systemone.tables.cells import Row

# These may be the row's doing. Any other failure would meet every row, so it stops the run.
ROW_FAULTS = {
    "INVALID_REQUEST",
    "PAYLOAD_TOO_LARGE",
    "INTERNAL_ERROR",
    "BACKEND_PROTOCOL_ERROR",
    "BACKEND_TIMEOUT",
    "REQUEST_TIMEOUT",
}
MAX_IN_FLIGHT = 256
# Rows in flight grow while answers come within this, so a slow model's queue meets no time limit.
BRISK_SECONDS = 2.0


class Identity(Struct, frozen=True):
    """Who answered. Only a server with diagnostics has a fingerprint."""

    model: str
    fingerprint: str | None

    @classmethod
    def of(cls, reply: Response | Extraction) -> "Identity":
        diagnostics = diagnostics_of(reply)
        return cls(reply.model, diagnostics.fingerprint if diagnostics else None)

    def __str__(self) -> str:
        return self.model + (f" (fingerprint {self.fingerprint})" if self.fingerprint else "")


class Result(Struct):
    row: Row
    reply: Response | Extraction | None = None
    error: str | None = None
    seconds: float = 0.0


class BatchRunner:
    def __init__(self, backend: Backend, job: Job, concurrency: int | None = None) -> None:
        self.backend = backend
        self.job = job
        self.identity: Identity | None = None
        self._concurrency = concurrency

    async def ask(self, rows: Iterable[Row], total: int, done: int = 0) -> AsyncGenerator[Result]:
        """Rows go alone until one is answered. Close the generator to drop those in flight."""
        await self.backend.open()
        waiting, window = iter(rows), 1
        flying: deque[asyncio.Task[Result]] = deque()
        pause = 0.2 if sys.stderr.isatty() else 10  # a log keeps every line
        with tqdm(total=total, initial=done, unit=" rows", mininterval=pause) as progress:
            try:
                while True:
                    while len(flying) < window and (row := next(waiting, None)):
                        flying.append(asyncio.create_task(self._try(row)))
                    if not flying:
                        return
                    result = await flying.popleft()
                    if result.reply is not None:
                        self._check_identity(result.reply)
                        step = 1 if result.seconds < BRISK_SECONDS else -1
                        window = self._concurrency or min(max(window + step, 2), MAX_IN_FLIGHT)
                    progress.update()
                    yield result
            finally:
                for task in flying:
                    task.cancel()
                await asyncio.gather(*flying, return_exceptions=True)

    async def answer(self, row: Row) -> Response | Extraction:
        return await self.backend.answer(self.job.body(row))

    async def _try(self, row: Row) -> Result:
        started = time.perf_counter()
        try:
            reply = await self.answer(row)
        except SystemOneError as error:
            if error.code not in ROW_FAULTS:
                raise
            return Result(row, error=error.message)
        if fault := self._mismatch(reply):
            return Result(row, error=fault)
        return Result(row, reply, seconds=time.perf_counter() - started)

    def _mismatch(self, reply: Response | Extraction) -> str | None:
        """Another make of server may answer something else than was asked."""
        for name in self.job.asked.ids:
            asked, answer = self.job.asked[name], reply.answers.get(name)
            if answer is None or answer.__struct_config__.tag != asked.__struct_config__.tag:
                return f"{name}: the server gave no answer of this type"
        return None

    def _check_identity(self, reply: Response | Extraction) -> None:
        identity = Identity.of(reply)
        self.identity = self.identity or identity
        if identity != self.identity:
            raise SetupError(
                f"the model changed from {self.identity} to {identity} during the run; "
                "ask one model throughout"
            )


def diagnostics_of(reply: Response | Extraction | None) -> Diagnostics | None:
    return reply.diagnostics if isinstance(reply, Response) else None


def accepted(reply: Response | Extraction) -> dict[str, bool]:
    """The verdicts of the questions that have a threshold."""
    details = diagnostics.questions if (diagnostics := diagnostics_of(reply)) else {}
    return {name: detail.accept for name, detail in details.items() if detail.accept is not None}
