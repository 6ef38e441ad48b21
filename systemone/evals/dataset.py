"""A table with label columns, and a model's predictions for its rows."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from msgspec import Struct

from systemone.batch.job import BatchJob, RequestTemplate
from systemone.batch.runner import BatchRunner, ModelIdentity, accepted, diagnostics_of
from systemone.evals.field_labels import field_label_parser
from systemone.evals.labels import LabelError, LabelParser, option_names
from systemone.protocol.errors import SetupError, shorten
from systemone.protocol.fields import EstimateField
from systemone.protocol.schema import Choice
from systemone.storage.hashing import fingerprint
from systemone.tables.cells import Row, closest_matches, encode, is_empty, to_text
from systemone.tasks.decide.answers import probabilities_of

log = logging.getLogger(__name__)

MAX_ERRORS_SHOWN = 10
MAX_EXCERPT_CHARS = 300


class Example(Struct):
    row: int
    # The same in another run if the state and the label are, wherever the row has moved.
    key: str
    excerpt: str
    # A question's is its option's index, and a field's is from `canonical_value`.
    label: Any
    # A question's probabilities, or a field's value as it came.
    answer: Any
    accept: bool | None


class EvalRun(Struct):
    runner: BatchRunner
    identity: ModelIdentity
    examples: dict[str, list[Example]]
    calibrated: set[str]
    # The rows' numbers, and why.
    failures: dict[int, str]


def label_columns(template: RequestTemplate, pairs: Sequence[str]) -> dict[str, str]:
    columns = {name: name for name in template.ids}
    for pair in pairs:
        # An id may hold `=` itself.
        names = [name for name in template.ids if pair.startswith(f"{name}=")]
        if not names:
            known = closest_matches(pair.partition("=")[0], template.ids)
            raise SetupError(f"--label {pair}: write ID=COLUMN, with an id such as {known}")
        name = max(names, key=len)
        columns[name] = pair[len(name) + 1 :]
    return columns


class LabelledDataset:
    """Parses every label when it is created, so that a bad one is reported before a model loads."""

    def __init__(self, job: BatchJob, columns: dict[str, str]) -> None:
        self.job = job
        template, table = job.template, job.table
        self._columns = {
            name: table.column(column, f"; name the labels with --label {name}=COLUMN")
            for name, column in columns.items()
        }
        self._parsers: dict[str, Callable[[Any], Any]] = {
            name: LabelParser(question) for name, question in template.questions.items()
        }
        for name, field in template.fields.items():
            cells = (row.cells[self._columns[name]] for row in table.rows() if not row.error)
            self._parsers[name] = field_label_parser(field, cells)
        # Of these an empty label means null; of the others, that the row has no label.
        self._nullable = {n for n, f in template.fields.items() if not isinstance(f, EstimateField)}
        self.counts: Counter[str] = Counter()
        self._rows = 0
        self._validate()

    def keys(self) -> Iterator[tuple[str, str]]:
        """The id and the `Example.key` of every label."""
        for row in self._labelled_rows():
            for name, label in self._labels(row).items():
                yield name, self._key(row, name, label)

    async def predict(self, runner: BatchRunner) -> EvalRun:
        examples: dict[str, list[Example]] = {n: [] for n in self._columns if self.counts[n]}
        calibrated: set[str] = set()
        failures: dict[int, str] = {}
        async with aclosing(runner.run(self._labelled_rows(), self._rows)) as results:
            async for result in results:
                row, reply = result.row, result.reply
                if reply is None:
                    failures[row.number] = str(result.error)
                    continue
                if diagnostics := diagnostics_of(reply):
                    calibrated |= {n for n, d in diagnostics.questions.items() if d.calibrated}
                excerpt, accept_flags = self._excerpt(row), accepted(reply)
                for name, label in self._labels(row).items():
                    answer: Any = reply.answers[name]
                    if question := self.job.template.questions.get(name):
                        answer = probabilities_of(question, answer)
                    key = self._key(row, name, label)
                    example = Example(
                        row.number, key, excerpt, label, answer, accept_flags.get(name)
                    )
                    examples[name].append(example)
        self._report_failures([f"row {number}: {why}" for number, why in failures.items()], runner)
        assert runner.identity is not None
        return EvalRun(
            runner, runner.identity, {n: e for n, e in examples.items() if e}, calibrated, failures
        )

    def _report_failures(self, failures: list[str], runner: BatchRunner) -> None:
        if runner.identity is None:
            raise SetupError(f"{self.job.table.path}: every row failed:\n{_listed(failures)}")
        if failures:
            log.warning("%s rows failed and are left out:\n%s", len(failures), _listed(failures))

    def _validate(self) -> None:
        errors, path = [], self.job.table.path
        for row in self._labelled_rows():
            self._rows += 1
            try:
                self.counts.update(self._labels(row).keys())
            except LabelError as error:
                errors.append(f"{path}, row {row.number}, {error}")
                if len(errors) > MAX_ERRORS_SHOWN:
                    break
        if errors:
            raise SetupError(_listed(errors))
        if not self.counts:
            cause = next((f" (row {r.number} {r.error})" for r in self._labelled_rows()), "")
            raise SetupError(f"{path}: no row has a label{cause}")
        for name in self._columns.keys() - self.counts.keys():
            log.warning("No row has a label for `%s`, so it is left out", name)

    def _labelled_rows(self) -> Iterator[Row]:
        """A faulty row is among them, so that it is counted as failed."""
        for row in self.job.table.rows():
            cells = (row.cells[index] for index in self._columns.values())
            if row.error or self._nullable or not all(map(is_empty, cells)):
                yield row

    def _labels(self, row: Row) -> dict[str, Any]:
        labels = {}
        for name, index in () if row.error else self._columns.items():
            if not is_empty(cell := row.cells[index]) or name in self._nullable:
                try:
                    labels[name] = self._parsers[name](cell)
                except LabelError as error:
                    column, label = self.job.table.columns[index], shorten(to_text(cell))
                    raise LabelError(f"column `{column}`: the label `{label}` {error}") from error
        return labels

    def _key(self, row: Row, name: str, label: Any) -> str:
        # Options may be put in another order; a level or a side is known by its index.
        if isinstance(question := self.job.template[name], Choice):
            label = option_names(question)[label]
        return fingerprint(encode([self.job.state(row), self.job.images(row), label]))

    def _excerpt(self, row: Row) -> str:
        parts = [*map(shorten, self.job.images(row)), to_text(self.job.state(row))]
        return shorten(" ".join(parts).strip(), MAX_EXCERPT_CHARS)


def _listed(lines: list[str]) -> str:
    return "\n".join(lines[:MAX_ERRORS_SHOWN] + ["and more"] * (len(lines) > MAX_ERRORS_SHOWN))
