"""Answers rows that have no labels, and compares the answers with those at training time."""

import msgspec

from systemone.fit.evals.predictions import answer_rows
from systemone.fit.evals.runners import CalibratedRunner
from systemone.heads.base import Head
from systemone.protocol.drift import DriftReport
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Answer
from systemone.sdk.rows.journal import Journal
from systemone.sdk.rows.runner import BatchRunner
from systemone.service.drift.window import AnswerWindow
from systemone.service.local import Local


async def measure_drift(journal: Journal, runner: BatchRunner) -> tuple[DriftReport, int]:
    """Also returns how many rows failed."""
    job, heads = runner.job, await _find_heads(runner)
    total = sum(table.count for table in job.tables)
    run = await answer_rows(journal, runner, job.rows, total)
    windows = {id: AnswerWindow(head, total) for id, head in heads.items()}
    for _, record in journal.join(job.rows()):
        for id in windows.keys() & record.calibrated:
            assert record.answers is not None
            answer, accept = msgspec.convert(record.answers[id], Answer), record.accept.get(id)
            windows[id].add(job.template.questions[id], answer, accept, id in record.out_of_scope)
    return DriftReport([windows[id].report(head) for id, head in heads.items()]), len(run.failures)


async def _find_heads(runner: BatchRunner) -> dict[str, Head]:
    job, questions = runner.job, runner.job.template.questions
    if isinstance(runner, CalibratedRunner):
        found = {id: runner.heads.find(question) for id, question in questions.items()}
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
