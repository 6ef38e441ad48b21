"""Runs a model over a labelled dataset, and pairs its answers with the labels."""

import logging
from typing import Any

import msgspec
from msgspec import Struct

from systemone.fit.evals.dataset import LabelledDataset, first_errors
from systemone.inputs.tables.cells import Row, to_text
from systemone.protocol.errors import SetupError, shorten
from systemone.protocol.fields import Value
from systemone.protocol.schema import Answer, Question
from systemone.sdk.rows.job import BatchJob
from systemone.sdk.rows.journal import Journal
from systemone.sdk.rows.runner import BatchRunner, ModelIdentity
from systemone.tasks.decide.answers import probabilities_of

log = logging.getLogger(__name__)

MAX_EXCERPT_CHARS = 300


class Failure(Struct, omit_defaults=True):
    row: int
    error: str
    # Only where the run has several files.
    file: str | None = None


class Example(Struct):
    row: int
    # The same in another run if the state and the label are, wherever the row has moved.
    key: str
    excerpt: str
    # For a question, the index of an option. For a field, a `canonical_value`.
    label: Any
    # A question's probabilities, or a field's answer.
    answer: Any
    accept: bool | None
    # Only where the run has several files.
    file: str | None = None


class EvalRun(Struct):
    runner: BatchRunner
    identity: ModelIdentity
    examples: dict[str, list[Example]]
    calibrated: set[str]
    failures: list[Failure]


async def predict(dataset: LabelledDataset, journal: Journal, runner: BatchRunner) -> EvalRun:
    await journal.complete(runner, dataset.rows(), dataset.row_count)
    job = dataset.job
    examples: dict[str, list[Example]] = {n: [] for n in job.template.ids if dataset.counts[n]}
    calibrated: set[str] = set()
    failures: list[Failure] = []
    messages = []
    answered_row = None
    for row, record in journal.join(dataset.rows()):
        if record.answers is None:
            failures.append(Failure(row.number, str(record.error), job.file_of(row)))
            messages.append(f"{job.short_place(row)}: {record.error}")
            continue
        answered_row, excerpt = row, _excerpt(job, row)
        calibrated.update(record.calibrated)
        for name, label in dataset.labels(row).items():
            answer, key = _decode(job, name, record.answers[name]), dataset.key(row, name, label)
            accept, file = record.accept.get(name), job.file_of(row)
            examples[name].append(Example(row.number, key, excerpt, label, answer, accept, file))
    errors = first_errors(messages)
    if answered_row is None:
        raise SetupError(f"{job.name}: every row failed:\n{errors}")
    if failures:
        log.warning("%s rows failed and are left out:\n%s", len(failures), errors)
    # If every answer came from the journal, one request checks that the model is the same.
    identity = runner.identity or ModelIdentity.of(await runner.answer(answered_row))
    journal.check_model(identity)
    return EvalRun(runner, identity, {n: e for n, e in examples.items() if e}, calibrated, failures)


def _decode(job: BatchJob, name: str, answer: dict[str, Any]) -> Any:
    if isinstance(question := job.template[name], Question):
        return probabilities_of(question, msgspec.convert(answer, Answer))
    return msgspec.convert(answer, Value)


def _excerpt(job: BatchJob, row: Row) -> str:
    parts = [*map(shorten, job.images(row)), to_text(job.state(row))]
    return shorten(" ".join(parts).strip(), MAX_EXCERPT_CHARS)
