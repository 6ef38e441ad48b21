"""Sends many rows' requests concurrently, and yields the results in the rows' order."""

import asyncio
import secrets
import sys
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from msgspec import Struct
from tqdm import tqdm

from systemone.inputs.tables.cells import Row, encode
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Response
from systemone.sdk.backends import Backend
from systemone.sdk.client import Client
from systemone.sdk.pdf.asking import answer_pdf
from systemone.sdk.replies import ROW_ERROR_CODES, check_answers
from systemone.sdk.rows.groups import GroupLog, RowGroups, row_id
from systemone.sdk.rows.job import BatchJob
from systemone.sdk.templates import Template

MAX_IN_FLIGHT = 256
# Concurrency grows while latency is below this, so that requests to a slow model do not time out.
TARGET_LATENCY_SECONDS = 2.0


class ModelIdentity(Struct, frozen=True):
    """The model that answered. Only a server with diagnostics has a fingerprint."""

    model: str
    fingerprint: str | None

    @classmethod
    def of(cls, reply: Response | Extraction) -> "ModelIdentity":
        return cls(reply.model, reply.diagnostics.fingerprint if reply.diagnostics else None)

    def __str__(self) -> str:
        return self.model + (f" (fingerprint {self.fingerprint})" if self.fingerprint else "")


class RowResult(Struct):
    row: Row
    reply: Response | Extraction | None = None
    error: str | None = None
    seconds: float = 0.0


class BatchRunner:
    # Members that the runner adds to its requests.
    extra: dict[str, Any] = {}

    def __init__(self, backend: Backend, job: BatchJob, concurrency: int | None = None) -> None:
        self.backend = backend
        self.job = job
        self.identity: ModelIdentity | None = None
        # The same in a resumed run, so that a server replays the rows that were in flight.
        self.run_id = secrets.token_hex(8)
        self._concurrency = concurrency
        self._groups: RowGroups | None = None

    async def run(
        self, rows: Iterable[Row], total: int, done: int, log: GroupLog
    ) -> AsyncGenerator[RowResult]:
        """Sends the rows after the first `done`: one at a time, until one succeeds.

        Closing the generator cancels the rest.
        """
        await self.backend.open()
        groups = self._groups = RowGroups(self.backend, self.job, self.run_id, self.extra)
        waiting, window = groups.send(rows, done, log), 1
        in_flight: deque[asyncio.Task[RowResult]] = deque()
        pause = 0.2 if sys.stderr.isatty() else 10  # a log keeps every line
        with tqdm(total=total, initial=done, unit=" rows", mininterval=pause) as progress:
            try:
                while True:
                    room = window - groups.next_size
                    while len(in_flight) <= room and (row := next(waiting, None)):
                        in_flight.append(asyncio.create_task(self._answer_row(row)))
                    if not in_flight:
                        return
                    result = await in_flight.popleft()
                    if result.reply is not None:
                        self._check_identity(result.reply)
                        step = 1 if result.seconds < TARGET_LATENCY_SECONDS else -1
                        window = self._concurrency or min(max(window + step, 2), MAX_IN_FLIGHT)
                        # With two groups in flight, the engine has work while one is read.
                        groups.size = window // 2 if self.can_group() else 0
                    progress.update()
                    yield result
            finally:
                for task in in_flight:
                    task.cancel()
                await asyncio.gather(*in_flight, return_exceptions=True)
                await groups.cancel()

    async def answer(self, row: Row) -> Response | Extraction:
        return await self._send(row, **self.extra)

    def call_id(self, row: Row) -> str:
        return f"{self.run_id}:{row_id(row)}"

    def can_group(self) -> bool:
        """Other makers' servers report no fingerprint, and are not sent a route of ours."""
        job, is_ours = self.job, self.identity is not None and bool(self.identity.fingerprint)
        is_text = bool(job.template.questions) and not (job.has_images or job.has_pdfs)
        return isinstance(self.backend, Client) and is_ours and is_text

    async def _send(self, row: Row, **extra: Any) -> Response | Extraction:
        if self._groups and extra == self.extra and (reply := await self._groups.reply_to(row)):
            return reply
        call_id = self.call_id(row)
        if self.job.has_pdfs:
            template = Template(encode(self.job.template.members | extra))
            return await answer_pdf(self.backend, self.job.pdf(row), template, call_id)
        body = self.job.body(row, **extra)
        return await self.backend.answer(body, call_id=call_id)

    async def _answer_row(self, row: Row) -> RowResult:
        started = time.perf_counter()
        try:
            reply = await self.answer(row)
            check_answers(self.job.template.questions or self.job.template.fields, reply)
        except SystemOneError as error:
            if error.code not in ROW_ERROR_CODES:
                raise
            # A model's limit on options is known only now, and would refuse every row.
            if str((error.detail or {}).get("place")).endswith((".criteria", ".shortlist")):
                raise SetupError(f"{self.job.template.path}: {error.message}") from error
            return RowResult(row, error=error.message)
        return RowResult(row, reply, seconds=time.perf_counter() - started)

    def _check_identity(self, reply: Response | Extraction) -> None:
        identity = ModelIdentity.of(reply)
        self.identity = self.identity or identity
        if identity != self.identity:
            raise SetupError(
                f"the model changed from {self.identity} to {identity} during the run; "
                "ask one model throughout"
            )
