"""Runners that get raw probabilities, to fit a calibration or to apply one in the client."""

import logging
from collections.abc import Sequence

import numpy as np
from msgspec import structs

from systemone.batch.job import BatchJob, RequestTemplate
from systemone.batch.runner import BatchRunner
from systemone.heads.base import Content
from systemone.heads.calibration.head import calibration_heads, mismatch
from systemone.heads.calibration.maps import logits_of
from systemone.heads.calibration.stored import Calibration, read_calibration
from systemone.heads.table import HeadTable
from systemone.heads.temperature import TemperatureHead
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Diagnostics, Response
from systemone.sdk.backends import Backend
from systemone.tables.cells import Row
from systemone.tasks.decide import answers

log = logging.getLogger(__name__)


class RawRunner(BatchRunner):
    """Sends `temperature: 1`. The first row is also sent without it, to infer the default."""

    served: Diagnostics | None = None
    # What the server applies by default, by question id. A prompt template may have several.
    temperatures: dict[str, float]

    async def answer(self, row: Row) -> Response:
        if self.served is not None:
            return await self._decide(row, temperature=1)
        served = await self._decide(row)
        diagnostics = self._check(served)
        raw = await self._decide(row, temperature=1)
        self.served, self.temperatures = diagnostics, self._temperatures(served, raw)
        return raw

    async def _decide(self, row: Row, **extra: float) -> Response:
        reply = await self._send(row, **extra)
        assert isinstance(reply, Response)
        return reply

    def _check(self, served: Response) -> Diagnostics:
        if served.diagnostics is None or not served.diagnostics.base_fingerprint:
            raise SetupError(
                "the server reports no base_fingerprint, so no calibration can be tied to its "
                "model; use a systemone server, or load the model here with --model"
            )
        details = served.diagnostics.questions
        if calibrated := [name for name, detail in details.items() if detail.calibrated]:
            raise SetupError(
                f"{served.model} already calibrates `{'`, `'.join(calibrated)}`, which hides its "
                "raw answers; start it without that calibration, or leave the question out"
            )
        return served.diagnostics

    def _temperatures(self, served: Response, raw: Response) -> dict[str, float]:
        """No response names them, but each is how much flatter the served logits are."""
        measured, questions = {}, self.job.template.questions
        for name, question in questions.items():
            both = np.array(
                [answers.probabilities_of(question, r.answers[name]) for r in (raw, served)]
            )
            # A noul's false side is 1 - true, in which smaller values are lost.
            spreads = np.log(both[:, both.min(axis=0) > 1e-12]).std(axis=1)
            if spreads.min() > 1e-6:
                measured[name] = float(f"{spreads[0] / spreads[1]:.4g}")
        return dict.fromkeys(questions, next(iter(measured.values()), 1.0)) | measured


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
        self._files = files
        self._heads = calibration_heads(files.values())

    async def answer(self, row: Row) -> Response:
        raw = await super().answer(row)
        assert raw.diagnostics is not None
        base = raw.diagnostics.base_fingerprint
        for path, calibration in self._files.items():
            if calibration.base_fingerprint != base:
                raise mismatch(path, calibration, raw.model, base)
        heads = HeadTable(TemperatureHead(min(self.temperatures.values())), self._heads)
        raw.diagnostics.fingerprint = heads.fingerprint(base)
        details = raw.diagnostics.questions
        for name, question in self.job.template.questions.items():
            logits = logits_of(answers.probabilities_of(question, raw.answers[name]))
            prediction = heads.find(question, self.temperatures[name]).predict(logits.tolist())
            raw.answers[name] = answers.answer(question, prediction.probabilities)
            details[name] = structs.replace(
                details[name], calibrated=prediction.calibrated, accept=prediction.accept
            )
        return raw


def read_calibrations(paths: Sequence[str], template: RequestTemplate) -> dict[str, Calibration]:
    """Refuses files that would change no answer, since the user believes that they do."""
    files = {path: read_calibration(path) for path in paths}
    heads = calibration_heads(files.values())
    left = [
        name for name, question in template.questions.items() if Content.of(question) not in heads
    ]
    if files and len(left) == len(template.questions):
        raise SetupError(
            f"{', '.join(files)}: has none of the questions in {template.path}; a question's type, "
            "instructions and options, in their order, must be as they were calibrated"
        )
    if files and left:
        log.warning("No calibration for `%s` in %s", "`, `".join(left), ", ".join(files))
    return files
