"""Runs a model over a table's rows, and pairs its answers with their labels."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from systemone.fit.evals.dataset import LabelledDataset, first_errors
from systemone.inputs.tables.cells import Row
from systemone.protocol.errors import SetupError
from systemone.protocol.fields import Field, Value
from systemone.protocol.schema import Answer, Choice, Question
from systemone.sdk.rows.journal import Journal
from systemone.sdk.rows.runner import BatchRunner, ModelIdentity, RowResult
from systemone.tasks.decide.answers import probabilities_of

log = logging.getLogger(__name__)


class Failure(Struct, omit_defaults=True):
    row: int
    error: str
    # Only where the run has several files.
    file: str | None = None


class Example(Struct):
    row: int
    # The same in another run if the state and the label are, wherever the row has moved.
    key: str
    # For a question, the index of an option. For a field, a `canonical_value`.
    label: Any
    # A question's probabilities, or a field's answer.
    answer: Any
    accept: bool | None
    # Only where the run has several files.
    file: str | None
    # The row's position among the dataset's, and what it was asked.
    index: int
    spec: Question | Field
    # Whether the answer is another with the options reversed, where that was tried.
    changed: bool | None = None


class EvalRun(Struct):
    runner: BatchRunner
    identity: ModelIdentity
    # By the row's position.
    failures: dict[int, Failure]
    latency_ms: dict[int, float] = {}
    examples: dict[str, list[Example]] = {}
    # Those that a classifier was trained on, and would get right from memory.
    training_rows: dict[str, list[Example]] = {}
    calibrated: set[str] = set()
    answered_by: set[str] = set()


async def answer_rows(
    journal: Journal, runner: BatchRunner, rows: Callable[[], Iterator[Row]], total: int
) -> EvalRun:
    """The answers are left in the journal. Raises if there is none."""
    await journal.complete(runner, rows(), total)
    job, failures, latency_ms, messages, answered = runner.job, {}, {}, [], None
    for index, (row, record) in enumerate(journal.join(rows())):
        if record.latency_ms is None:
            failures[index] = Failure(row.number, str(record.error), job.file_of(row))
            messages.append(f"{job.short_place(row)}: {record.error}")
        else:
            answered, latency_ms[index] = row, record.latency_ms
    if answered is None:
        raise SetupError(f"{job.name}: every row failed:\n{first_errors(messages)}".strip())
    if failures:
        log.warning("%s rows failed and are left out:\n%s", len(failures), first_errors(messages))
    if runner.identity is None:  # every answer came from the journal, so the model is unchecked
        journal.check_model((await runner.ask_again(answered)).identity)
    assert runner.identity is not None
    return EvalRun(runner, runner.identity, failures, latency_ms)


async def predict(dataset: LabelledDataset, journal: Journal, runner: BatchRunner) -> EvalRun:
    run, job = await answer_rows(journal, runner, dataset.rows, dataset.row_count), dataset.job
    for index, (row, record) in enumerate(journal.join(dataset.rows())):
        if record.answers is None:
            continue
        run.calibrated.update(record.calibrated)
        run.answered_by.update(record.answered_by)
        file = job.file_of(row)
        for name, label in dataset.labels(row).items():
            spec, key = dataset.spec(row, name), dataset.key(row, name, label)
            answer, accept = decode_answer(spec, record, name), record.accept.get(name)
            example = Example(row.number, key, label, answer, accept, file, index, spec)
            kind = run.training_rows if name in record.training_row else run.examples
            kind.setdefault(name, []).append(example)
    run.examples = {name: run.examples[name] for name in job.template.ids if name in run.examples}
    return run


def mark_changes(run: EvalRun, in_reverse: EvalRun) -> None:
    for name in run.examples.keys() - run.calibrated:
        others = {it.index: it.answer for it in in_reverse.examples.get(name, ())}
        for example in run.examples[name]:
            if other := others.get(example.index):
                # A choice's probabilities are by name, and the other types' by position.
                other = other if isinstance(example.spec, Choice) else other[::-1]
                example.changed = bool(np.argmax(other) != np.argmax(example.answer))


def decode_answer(spec: Question | Field, record: RowResult, name: str) -> Any:
    assert record.answers is not None
    if isinstance(spec, Question):
        return probabilities_of(spec, msgspec.convert(record.answers[name], Answer))
    return msgspec.convert(record.answers[name], Value)
