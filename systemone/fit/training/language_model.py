"""A language model's answers to the training rows, as a teacher's labels or a fallback's logits."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from systemone.config.versioned import fingerprint
from systemone.fit.evals.dataset import first_errors
from systemone.fit.evals.runners import RawRunner
from systemone.fit.scope import NO_LABEL
from systemone.fit.training.examples import Examples
from systemone.heads.classifier_file import FallbackModel
from systemone.heads.maps import Floats, logits_of
from systemone.inputs.tables.cells import Row
from systemone.prompts.builder import count_options
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Answer
from systemone.sdk.backends import Backend, connect
from systemone.sdk.rows.job import BatchJob
from systemone.sdk.rows.journal import Journal, path_beside
from systemone.sdk.rows.runner import BatchRunner, ModelIdentity
from systemone.tasks.decide.answers import probabilities_of

log = logging.getLogger(__name__)

# The teacher is also asked about this many labelled rows, to see how often it agrees.
AGREEMENT_ROWS = 200


class ModelLabels(Struct):
    """What language models have added to the rows. The dictionaries are by question."""

    teachers: dict[str, str] = {}
    # For the summary.
    notes: dict[str, str] = {}
    fallback: FallbackModel | None = None
    logits: dict[str, Floats] = {}


class _Answers(Struct):
    model: str
    # By question, a row for each example. That of a failed example has equal probabilities.
    probabilities: dict[str, Floats]
    failed: list[int]


class LanguageModels:
    """Answers stay in resume journals beside `out` until `journals` is closed."""

    def __init__(
        self, job: BatchJob, out: Path, options: dict[str, Any], journals: ExitStack
    ) -> None:
        self._job = job
        self._out = out
        self._options = options
        self._journals = journals
        self.found = ModelLabels()

    async def teach(self, teacher: str, examples: Examples) -> str:
        """Fills in the labels that the examples lack, and returns the teacher's name."""
        is_blank = np.any([it == NO_LABEL for it in examples.labels.values()], axis=0)
        compared = np.random.default_rng(0).permutation(np.flatnonzero(~is_blank))[:AGREEMENT_ROWS]
        asked = np.union1d(np.flatnonzero(is_blank), compared)
        runner = BatchRunner(self._connect(teacher), self._job)
        answers = await self._ask("teacher", runner, [examples.rows[it].row for it in asked])
        rows, name = np.delete(asked, answers.failed), answers.model
        for id, labels in examples.labels.items():
            given = np.delete(answers.probabilities[id].argmax(axis=1), answers.failed)
            own, blank = labels[rows] >= 0, labels[rows] == NO_LABEL
            if own.any():
                self.found.notes[id] = (
                    f"The table labels {(labels >= 0).sum():,}, and {name} {blank.sum():,}. It "
                    f"agrees with {(given == labels[rows])[own].mean():.1%} of {own.sum():,} of "
                    "the table's labels."
                )
            if blank.any():
                labels[rows[blank]], self.found.teachers[id] = given[blank], name
        return name

    async def ask_fallback(self, fallback: str, examples: Examples) -> None:
        runner = RawRunner(self._connect(fallback), self._job)
        answers = await self._ask("fallback", runner, [it.row for it in examples.rows])
        given = str(Path(fallback).resolve()) if Path(fallback).is_dir() else fallback
        self.found.fallback = FallbackModel(runner.model, given, runner.base_fingerprint)
        self.found.logits = {id: logits_of(rows) for id, rows in answers.probabilities.items()}

    def _connect(self, model: str) -> Backend:
        options = self._options
        if is_url(model):
            return connect(
                url=model, api_key=options.get("api_key"), timeout=options.get("timeout")
            )
        return connect(
            model,
            engine=options.get("engine"),
            dtype=options.get("dtype"),
            config=options.get("config"),
            timeout=options.get("timeout"),
            classifier=None,
        )

    async def _ask(self, role: str, runner: BatchRunner, rows: list[Row]) -> _Answers:
        job = self._job
        path = path_beside(self._out.with_name(f"{self._out.name}.{role}"))
        digest = fingerprint(job.digest, [row.number for row in rows])
        journal = self._journals.enter_context(Journal(path, job, digest))
        log.info("Asking the %s about %d rows", role, len(rows))
        try:
            await journal.complete(runner, rows, len(rows))
            records = [record for _, record in journal.join(rows)]
            failed = [index for index, record in enumerate(records) if record.answers is None]
            errors = first_errors(
                [f"{job.short_place(rows[it])}: {records[it].error}" for it in failed]
            )
            if len(failed) == len(rows):
                raise SetupError(f"the {role} failed on every row:\n{errors}")
            # If every answer came from the journal, one request checks that the model is the same.
            sample = next(row for row, it in zip(rows, records, strict=True) if it.answers)
            identity = runner.identity or ModelIdentity.of(await runner.answer(sample))
            journal.check_model(identity)
        finally:
            await runner.backend.close()
        if failed:
            log.warning("The %s failed on %d rows:\n%s", role, len(failed), errors)
        probabilities = {}
        for id, question in job.template.questions.items():
            uniform = [1 / count_options(question)] * count_options(question)
            probabilities[id] = np.array(
                [
                    probabilities_of(question, msgspec.convert(it.answers[id], Answer))
                    if it.answers
                    else uniform
                    for it in records
                ]
            )
        return _Answers(identity.model, probabilities, failed)


def is_url(model: str) -> bool:
    return model.lower().startswith(("http://", "https://"))
