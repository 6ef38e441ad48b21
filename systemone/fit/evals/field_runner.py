"""Gets the raw values of fields, to fit a calibration or to apply one in the client."""

from typing import Any

import msgspec

from systemone.fit.evals.runners import as_calibrated, measure_temperatures, no_fingerprint
from systemone.heads.calibration.head import calibration_heads, mismatch
from systemone.heads.calibration.maps import logits_of
from systemone.heads.calibration.stored import Calibration
from systemone.heads.table import HeadTable
from systemone.heads.temperature import TemperatureHead
from systemone.inputs.tables.cells import Row
from systemone.protocol.fields import ExtractDiagnostics, Extraction
from systemone.protocol.schema import Answer, Choice, Noul
from systemone.sdk.backends import Backend
from systemone.sdk.rows.job import BatchJob
from systemone.sdk.rows.runner import BatchRunner
from systemone.tasks.decide import answers
from systemone.tasks.extract.calibrated import calibrate_values
from systemone.tasks.extract.choices import choice_value


class RawFieldRunner(BatchRunner):
    """Choice and noul fields get `temperature: 1`, as `RawRunner` gives questions."""

    served: ExtractDiagnostics | None = None

    def __init__(self, backend: Backend, job: BatchJob, concurrency: int | None = None) -> None:
        super().__init__(backend, job, concurrency)
        fields = job.template.fields
        self.questions = {name: it for name, it in fields.items() if isinstance(it, Choice | Noul)}
        self.temperatures: dict[str, float] = {}
        # Added to every request.
        self._members: dict[str, Any] = {"raw": True}

    async def answer(self, row: Row) -> Extraction:
        raw = await self._extract(row, **({"temperature": 1} if self.questions else {}))
        if raw.diagnostics is None:
            raise no_fingerprint()
        if self.served is None and self.questions:
            served = self._answers(await self._extract(row))
            self.temperatures = measure_temperatures(self.questions, served, self._answers(raw))
        self.served = raw.diagnostics
        return raw

    async def _extract(self, row: Row, **extra: float) -> Extraction:
        reply = await self._send(row, **self._members, **extra)
        assert isinstance(reply, Extraction)
        return reply

    def _answers(self, reply: Extraction) -> dict[str, Answer]:
        values = msgspec.to_builtins({name: reply.answers[name] for name in self.questions})
        return msgspec.convert(values, dict[str, Answer])


class CalibratedFieldRunner(RawFieldRunner):
    """Gives the values that a server would give, had it loaded these calibrations."""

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
        self._asked = {name: as_calibrated(it, self._heads) for name, it in self.questions.items()}
        if any(self._asked[name] is not it for name, it in self.questions.items()):
            self._members["fields"] = {**job.template.fields, **self._asked}

    async def answer(self, row: Row) -> Extraction:
        raw, template = await super().answer(row), self.job.template
        assert raw.diagnostics is not None
        base = raw.diagnostics.base_fingerprint
        for path, calibration in self.files.items():
            if calibration.base_fingerprint != base:
                raise mismatch(path, calibration, raw.model, base)
        heads = HeadTable(TemperatureHead(min(self.temperatures.values(), default=1)), self._heads)
        raw.diagnostics.fingerprint = heads.fingerprint(base)
        for name, given in self._answers(raw).items():
            question = self._asked[name]
            logits = logits_of(answers.probabilities_of(question, given)).tolist()
            prediction = heads.find(question, self.temperatures[name]).predict(logits)
            answer = answers.answer(question, prediction.probabilities)
            answer = answers.in_order_of(self.questions[name], answer)
            raw.answers[name] = choice_value(answer, prediction.calibrated, prediction.accept)
        raw.answers = calibrate_values(raw.answers, template.fields, template.locale, heads)
        return raw
