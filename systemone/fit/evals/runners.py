"""Runners that get raw probabilities, to fit a calibration or to apply one in the client."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import structs

from systemone.heads.base import Content
from systemone.heads.calibration.field_head import field_content
from systemone.heads.calibration.head import calibration_heads, mismatch
from systemone.heads.calibration.maps import logits_of
from systemone.heads.calibration.stored import Calibration, read_calibration
from systemone.heads.matching import any_order, in_fitted_order
from systemone.heads.table import HeadTable
from systemone.heads.temperature import TemperatureHead
from systemone.inputs.tables.cells import Row
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.schema import Answer, Diagnostics, Question, Response
from systemone.sdk.backends import Backend
from systemone.sdk.rows.job import BatchJob, RequestTemplate
from systemone.sdk.rows.runner import BatchRunner
from systemone.tasks.decide import answers

log = logging.getLogger(__name__)


class RawRunner(BatchRunner):
    """Sends `temperature: 1`. The first row is also sent without it, to infer the default.

    `raw` is sent only to a server that shows a need for it, since older servers refuse the key.
    """

    extra = {"temperature": 1}
    served: Diagnostics | None = None
    # What the server applies by default, by question id. A prompt template may have several.
    temperatures: dict[str, float]

    def __init__(self, backend: Backend, job: BatchJob, concurrency: int | None = None) -> None:
        super().__init__(backend, job, concurrency)
        # Added to every request.
        self._members: dict[str, Any] = {}

    async def answer(self, row: Row) -> Response:
        if self.served is not None:
            return await self._decide(row, **self.extra)
        served = await self._decide_without_heads(row)
        diagnostics = self._check(served)
        raw = await self._decide(row, **self.extra)
        self.served, questions = diagnostics, self.job.template.questions
        self.temperatures = measure_temperatures(questions, served.answers, raw.answers)
        return raw

    async def _decide(self, row: Row, **extra: float) -> Response:
        reply = await self._send(row, **self._members, **extra)
        assert isinstance(reply, Response)
        return reply

    async def _decide_without_heads(self, row: Row) -> Response:
        try:
            reply = await self._decide(row)
            details = reply.diagnostics.questions.values() if reply.diagnostics else ()
            if not any(it.calibrated or it.answered_by or it.near_miss for it in details):
                return reply
        except SystemOneError as error:
            if "near_miss" not in (error.detail or {}):
                raise
        self._members["raw"] = True
        try:
            return await self._decide(row)
        except SystemOneError as error:
            if (error.detail or {}).get("place") != "raw":
                raise
            raise _hidden("the server") from error

    def _check(self, served: Response) -> Diagnostics:
        if served.diagnostics is None or not served.diagnostics.base_fingerprint:
            raise no_fingerprint()
        if any(detail.calibrated for detail in served.diagnostics.questions.values()):
            raise _hidden(served.model)
        return served.diagnostics


class CalibratedRunner(RawRunner):
    """Gives the responses that a server would give, had it loaded these calibrations."""

    def __init__(
        self,
        backend: Backend,
        job: BatchJob,
        concurrency: int | None,
        files: dict[str, Calibration],
    ) -> None:
        super().__init__(backend, job, concurrency)
        self.files = files
        self._heads = calibration_heads(files.values())
        given = job.template.questions
        self._asked = {id: as_calibrated(question, self._heads) for id, question in given.items()}
        if any(self._asked[id] is not given[id] for id in given):
            self._members["questions"] = self._asked

    async def answer(self, row: Row) -> Response:
        raw = await super().answer(row)
        assert raw.diagnostics is not None
        base = raw.diagnostics.base_fingerprint
        for path, calibration in self.files.items():
            if calibration.base_fingerprint != base:
                raise mismatch(path, calibration, raw.model, base)
        heads = HeadTable(TemperatureHead(min(self.temperatures.values())), self._heads)
        raw.diagnostics.fingerprint = heads.fingerprint(base)
        details = raw.diagnostics.questions
        for name, question in self._asked.items():
            logits = logits_of(answers.probabilities_of(question, raw.answers[name]))
            prediction = heads.find(question, self.temperatures[name]).predict(logits.tolist())
            answer = answers.answer(question, prediction.probabilities)
            raw.answers[name] = answers.in_order_of(self.job.template.questions[name], answer)
            details[name] = structs.replace(
                details[name], calibrated=prediction.calibrated, accept=prediction.accept
            )
        return raw


def measure_temperatures(
    questions: Mapping[str, Question], served: Mapping[str, Answer], raw: Mapping[str, Answer]
) -> dict[str, float]:
    """No response names them, but each is how much flatter the served logits are."""
    measured = {}
    for name, question in questions.items():
        both = np.array([answers.probabilities_of(question, it[name]) for it in (raw, served)])
        # A noul's false side is 1 - true, in which smaller values are lost.
        spreads = np.log(both[:, both.min(axis=0) > 1e-12]).std(axis=1)
        if spreads.min() > 1e-6:
            measured[name] = float(f"{spreads[0] / spreads[1]:.4g}")
    return dict.fromkeys(questions, next(iter(measured.values()), 1.0)) | measured


def read_calibrations(paths: Sequence[str], template: RequestTemplate) -> dict[str, Calibration]:
    """Refuses files that would change no answer, since the user believes that they do."""
    files = {path: read_calibration(path) for path in paths}
    known = set(map(any_order, calibration_heads(files.values())))
    left = [id for id in template.ids if any_order(_content(id, template)) not in known]
    if files and len(left) == len(template.ids):
        parts = "a question's type, instructions and options"
        if template.fields:
            parts = "a field's name, type, instructions and options, and --locale,"
        raise SetupError(
            f"{', '.join(files)}: has none of the {template.key} in {template.path}; {parts} must "
            "be as they were calibrated"
        )
    if files and left:
        log.warning("No calibration for `%s` in %s", "`, `".join(left), ", ".join(files))
    return files


def no_fingerprint() -> SetupError:
    return SetupError(
        "the server reports no base_fingerprint, so no calibration can be tied to its model; "
        "use a systemone server, or load the model here with --model"
    )


def _content(id: str, template: RequestTemplate) -> Content:
    if isinstance(spec := template[id], Question):
        return Content.of(spec)
    return field_content(id, spec, template.locale)


def as_calibrated(question: Question, calibrated: Collection[Content]) -> Question:
    """The question with its options in the order that a server would ask them in."""
    content = Content.of(question)
    if content in calibrated:
        return question
    same = {any_order(it): it for it in calibrated}.get(any_order(content))
    return in_fitted_order(question, same) if same else question


def _hidden(who: str) -> SetupError:
    return SetupError(
        f"{who} already calibrates a question, and is too old to give raw answers; upgrade it, "
        "start it without that calibration, or leave the question out"
    )
