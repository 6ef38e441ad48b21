"""Answers the rows of a job, each as the record that the resume journal stores."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from systemone.inputs.tables.cells import Row, encode
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Response
from systemone.sdk.backends import Backend
from systemone.sdk.encoding import Template
from systemone.sdk.pdf import Pages, answer_pdf, pages_of
from systemone.sdk.rows.job import BatchJob
from systemone.sdk.runner import ITEM_ERROR_CODES, ItemResult, Runner


class ModelIdentity(Struct, frozen=True):
    """The model that answered. Only a server with diagnostics has a fingerprint."""

    model: str
    fingerprint: str | None

    @classmethod
    def of(cls, reply: Response | Extraction) -> "ModelIdentity":
        return cls(reply.model, reply.diagnostics.fingerprint if reply.diagnostics else None)

    def __str__(self) -> str:
        return self.model + (f" (fingerprint {self.fingerprint})" if self.fingerprint else "")


class Record(Struct, omit_defaults=True):
    answers: dict[str, dict[str, Any]] | None = None
    # For the questions that have a threshold.
    accept: dict[str, bool] = {}
    # Why an answer of a calibration or a classifier is not accepted.
    reason: dict[str, str] = {}
    error: str | None = None
    identity: ModelIdentity | None = None
    latency_ms: float | None = None
    # The ids of the questions that a calibration applied to.
    calibrated: list[str] = []
    # The ids of the questions whose classifier found the state unlike its training rows.
    out_of_scope: list[str] = []
    # The row's `digest`. Journals of the first release have only the hash of the whole file.
    row: str | None = None
    # For a PDF, the page of each answer.
    pages: Pages = {}

    @classmethod
    def of(cls, row: Row, reply: Response | Extraction, seconds: float) -> "Record":
        details: Mapping[str, Any] = {}
        out_of_scope = []
        if isinstance(reply, Extraction):  # a field's answer has `accept` and `calibrated` itself
            details = {name: it for name, it in reply.answers.items() if hasattr(it, "accept")}
        elif reply.diagnostics:
            details = reply.diagnostics.questions
            out_of_scope = [name for name, it in details.items() if it.in_scope is False]
        return cls(
            answers=msgspec.to_builtins(reply.answers),
            accept={name: it.accept for name, it in details.items() if it.accept is not None},
            reason={name: it.reason for name, it in details.items() if it.reason},
            identity=ModelIdentity.of(reply),
            latency_ms=round(seconds * 1000, 3),
            calibrated=[name for name, it in details.items() if it.calibrated],
            out_of_scope=out_of_scope,
            row=row.digest(),
            pages=pages_of(reply),
        )


class BatchRunner(Runner[Row]):
    unit = "rows"
    # Members that the runner adds to its requests.
    extra: dict[str, Any] = {}

    def __init__(self, backend: Backend, job: BatchJob, concurrency: int | None = None) -> None:
        super().__init__(backend, job.template.questions or job.template.fields, concurrency)
        self.job = job
        self.identity: ModelIdentity | None = None

    def record(self, result: ItemResult[Row]) -> Record:
        """Raises an error that is not the row's own."""
        if isinstance(reply := result.reply, SystemOneError):
            if reply.code not in ITEM_ERROR_CODES:
                raise reply
            # A model's limit on options is known only now, and would refuse every row.
            if str((reply.detail or {}).get("place")).endswith((".criteria", ".shortlist")):
                raise SetupError(f"{self.job.template.path}: {reply.message}") from reply
            return Record(error=reply.message, row=result.item.digest())
        identity = ModelIdentity.of(reply)
        self.identity = self.identity or identity
        if identity != self.identity:
            raise SetupError(
                f"the model changed from {self.identity} to {identity} during the run; "
                "ask one model throughout"
            )
        return Record.of(result.item, reply, result.seconds)

    def call_id(self, row: Row) -> str:
        return f"{self.run_id}:{row.number}" + (f"@{row.file}" if row.file else "")

    async def send(self, row: Row) -> Response | Extraction:
        call_id = self.call_id(row)
        if self.job.has_pdfs:
            template = Template(encode(self.shared_members()))
            return await answer_pdf(self.backend, self.job.pdf(row), template, call_id)
        return await self.backend.answer(self.job.body(row, **self.extra), call_id=call_id)

    def can_group(self) -> bool:
        return not (self.job.has_images or self.job.has_pdfs)

    def shared_members(self) -> dict[str, Any]:
        return self.job.template.members | self.extra

    def state(self, row: Row) -> Any:
        self.job.check(row)
        return self.job.state(row)
