"""Answers rows that have no labels, and compares the answers with those at training time."""

import logging
from contextlib import aclosing

from systemone.batch.runner import BatchRunner
from systemone.evals.dataset import MAX_ERRORS_SHOWN, first_errors
from systemone.evals.runners import CalibratedRunner
from systemone.heads.base import Content
from systemone.heads.calibration.head import fitted_questions
from systemone.heads.fitted import FittedQuestion
from systemone.heads.matching import QuestionIndex
from systemone.monitoring.drift.window import AnswerWindow
from systemone.protocol.drift import DriftReport
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Response
from systemone.runtime.local import Local

log = logging.getLogger(__name__)


async def measure_drift(runner: BatchRunner) -> tuple[DriftReport, int]:
    """Also returns how many rows failed."""
    job, heads = runner.job, await _find_heads(runner)
    total = sum(table.count for table in job.tables)
    windows = {id: AnswerWindow(head, total) for id, head in heads.items()}
    failed, errors = 0, list[str]()
    async with aclosing(runner.run(job.rows(), total)) as results:
        async for result in results:
            if isinstance(reply := result.reply, Response) and reply.diagnostics:
                for id, window in windows.items():
                    if (detail := reply.diagnostics.questions[id]).calibrated:
                        window.add(job.template.questions[id], reply.answers[id], detail)
            elif (failed := failed + 1) <= MAX_ERRORS_SHOWN + 1:
                errors.append(f"{job.short_place(result.row)}: {result.error}")
    if failed == total:
        raise SetupError(
            f"{job.name}: has no row that was answered\n{first_errors(errors)}".strip()
        )
    if failed:
        log.warning("%s rows failed and are left out:\n%s", failed, first_errors(errors))
    return DriftReport([windows[id].report(head) for id, head in heads.items()]), failed


async def _find_heads(runner: BatchRunner) -> dict[str, FittedQuestion]:
    job, questions = runner.job, runner.job.template.questions
    if isinstance(runner, CalibratedRunner):
        index = QuestionIndex(fitted_questions(runner.files, model=""))
        found = {id: index.find(Content.of(question)) for id, question in questions.items()}
    else:
        assert isinstance(runner.backend, Local)
        await runner.backend.open()
        found = {
            id: runner.backend.find_fitted(question, has_images=job.has_images)
            for id, question in questions.items()
        }
    heads = {id: head for id, head in found.items() if head}
    if not heads:
        raise SetupError(
            f"{job.template.path}: none of its questions is calibrated or trained, so there is "
            "nothing to compare with; give --classifier or --calibration"
        )
    return heads
