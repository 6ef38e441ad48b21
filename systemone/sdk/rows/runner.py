"""Answers the rows of a job, each as the record that the resume journal stores."""

import asyncio
import secrets
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from systemone.inputs.tables.cells import Row, encode
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Diagnostics, Response
from systemone.sdk.backends import Backend
from systemone.sdk.encoding import Template
from systemone.sdk.pdf import Pages, answer_pdf, pages_of
from systemone.sdk.rows.job import BatchJob
from systemone.sdk.runner import ITEM_ERROR_CODES, ItemResult, Runner


class ModelIdentity(Struct, frozen=True, omit_defaults=True):
    """The model that answered. Only a server with diagnostics has a fingerprint."""

    model: str
    fingerprint: str | None
    # What answered under the model's name, with a fingerprint of its own: a vision model, say.
    part: str = ""

    @classmethod
    def of(cls, reply: Response | Extraction, *, varies: bool = False) -> "ModelIdentity":
        """Where the questions vary, so may the fingerprint, and the base fingerprint stands in."""
        if (found := reply.diagnostics) is None:
            return cls(reply.model, None)
        if not isinstance(found, Diagnostics):
            return cls(reply.model, found.fingerprint)
        part, details = "" if found.model == reply.model else found.model, found.questions.values()
        if varies and all(it.calibrated and it.answered_by for it in details):
            part = ", ".join(sorted({str(it.answered_by) for it in details}))
        return cls(reply.model, found.base_fingerprint if varies else found.fingerprint, part)

    def conflicts_with(self, other: "ModelIdentity") -> bool:
        return self.model != other.model or (self.part == other.part and self != other)

    def __str__(self) -> str:
        return self.model + (f" (fingerprint {self.fingerprint})" if self.fingerprint else "")


class RowResult(Struct, omit_defaults=True):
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
    # The ids of the questions whose classifier was trained on this state.
    training_row: list[str] = []
    # The row's `files_digest`, where it has images or a PDF. The first release kept none.
    files: str | None = None
    # The index of an earlier record, whose files have changed since.
    replaces: int | None = None
    # Where classifiers are loaded: the names of the classifiers and the model that answered.
    answered_by: list[str] = []

    @classmethod
    def of(cls, row: Row, reply: Response | Extraction, seconds: float) -> "RowResult":
        details: Mapping[str, Any] = {}
        out_of_scope, training_row, answered_by = [], [], set()
        if isinstance(reply, Extraction):  # a field's answer has `accept` and `calibrated` itself
            details = {name: it for name, it in reply.answers.items() if hasattr(it, "accept")}
        elif reply.diagnostics:
            details = reply.diagnostics.questions
            out_of_scope = [name for name, it in details.items() if it.in_scope is False]
            training_row = [name for name, it in details.items() if it.training_row]
            answered_by = {it.answered_by for it in details.values() if it.answered_by}
        return cls(
            answers=msgspec.to_builtins(reply.answers),
            accept={name: it.accept for name, it in details.items() if it.accept is not None},
            reason={name: it.reason for name, it in details.items() if it.reason},
            latency_ms=round(seconds * 1000, 3),
            calibrated=[name for name, it in details.items() if it.calibrated],
            out_of_scope=out_of_scope,
            training_row=training_row,
            row=row.digest(),
            pages=pages_of(reply),
            answered_by=sorted(answered_by),
        )


class BatchRunner(Runner[Row]):
    unit = "rows"
    # Members that the runner adds to its requests.
    extra: dict[str, Any] = {}

    def __init__(self, backend: Backend, job: BatchJob, concurrency: int | None = None) -> None:
        super().__init__(backend, job.template.questions or job.template.fields, concurrency)
        self.job = job
        self._identities: set[ModelIdentity] = set()
        # By `call_id`, for the rows in flight.
        self._file_digests: dict[str, str] = {}

    @property
    def identity(self) -> ModelIdentity | None:
        """None until a row has been answered."""
        return min(self._identities, key=lambda it: it.part, default=None)

    def record(self, result: ItemResult[Row]) -> RowResult:
        """Raises an error that is not the row's own."""
        row, reply = result.item, result.reply
        if not isinstance(reply, SystemOneError):
            record = RowResult.of(row, reply, result.seconds)
            record.identity = self._check_identity(reply)
        elif self.is_items_own(reply):
            record = RowResult(error=reply.message, row=row.digest())
        elif reply.code in ITEM_ERROR_CODES:
            raise SetupError(f"{self.job.template.path}: {reply.message}") from reply
        else:
            raise reply
        record.files = self._file_digests.pop(self.call_id(row), None)
        return record

    async def ask_again(self, row: Row) -> RowResult:
        """Under a new key, since a server would replay its earlier reply to the run's own."""
        self.run_id = secrets.token_hex(8)
        return self.record(ItemResult(row, await self.answer(row), 0))

    def specs(self, row: Row) -> Mapping[str, Any]:
        return self.job.request(row).questions or self.job.template.fields

    def is_items_own(self, error: SystemOneError) -> bool:
        if self.job.template.varies:
            return error.code in ITEM_ERROR_CODES
        return super().is_items_own(error)

    def call_id(self, row: Row) -> str:
        return f"{self.run_id}:{row.number}" + (f"@{row.file}" if row.file else "")

    async def send(self, row: Row) -> Response | Extraction:
        call_id = self.call_id(row)
        if self.job.reads_files:  # first, so that a file that changes meanwhile is read again
            self._file_digests[call_id] = await asyncio.to_thread(self.job.files_digest, row)
        if self.job.has_pdfs:
            template = Template(encode(self.shared_members()))
            return await answer_pdf(self.backend, self.job.pdf(row), template, call_id)
        return await self.backend.answer(self.body(row), call_id=call_id)

    def body(self, row: Row) -> bytes:
        return self.job.body(row, **self.extra)

    def can_group(self) -> bool:
        return not (self.job.reads_files or self.job.template.varies)

    def shared_members(self) -> dict[str, Any]:
        return self.job.members | self.extra

    def state(self, row: Row) -> Any:
        self.job.check(row)
        return self.job.state(row)

    def _check_identity(self, reply: Response | Extraction) -> ModelIdentity:
        identity = ModelIdentity.of(reply, varies=self.job.template.varies)
        for earlier in filter(identity.conflicts_with, self._identities):
            raise SetupError(
                f"the model changed from {earlier} to {identity} during the run; "
                "ask one model throughout"
            )
        self._identities.add(identity)
        return identity
