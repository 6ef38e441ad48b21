"""One row's result, in the form that the resume journal stores."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from systemone.protocol.fields import Extraction
from systemone.sdk.pdf.results import Pages, pages_of
from systemone.sdk.rows.runner import ModelIdentity, RowResult


class Record(Struct, omit_defaults=True):
    answers: dict[str, dict[str, Any]] | None = None
    # For the questions that have a threshold.
    accept: dict[str, bool] = {}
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
    def of(cls, result: RowResult) -> "Record":
        if (reply := result.reply) is None:
            return cls(error=result.error, row=result.row.digest())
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
            identity=ModelIdentity.of(reply),
            latency_ms=round(result.seconds * 1000, 3),
            calibrated=[name for name, it in details.items() if it.calibrated],
            out_of_scope=out_of_scope,
            row=result.row.digest(),
            pages=pages_of(reply),
        )
