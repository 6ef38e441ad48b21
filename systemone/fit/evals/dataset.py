"""Tables with label columns: which rows have labels, and what each label means."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from systemone.config.versioned import fingerprint
from systemone.fit.evals.field_labels import field_label_parser
from systemone.fit.evals.labels import (
    UNLABELLED,
    LabelError,
    LabelParser,
    RowLabelParser,
    TagParser,
    from_label_studio,
    option_names,
)
from systemone.inputs.tables.cells import Row, closest_matches, encode, problem_with, to_text
from systemone.inputs.tables.reading import Table
from systemone.protocol.errors import SetupError, SystemOneError, shorten
from systemone.protocol.fields import Field
from systemone.protocol.schema import Choice, Noul, Question
from systemone.sdk.rows.job import BatchJob, RequestTemplate
from systemone.sdk.rows.row_questions import from_json

log = logging.getLogger(__name__)

MAX_ERRORS_SHOWN = 10
# Beside a whole request, this column may have an object of the labels by id.
LABELS_COLUMN = "labels"
# In an export of feedback.
UNFIT = "no_option_fits"

# From a row, and its cell in the column of labels.
Parser: TypeAlias = Callable[[Row, Any], Any]


def label_columns(
    template: RequestTemplate, pairs: Sequence[str], tags: str | None = None
) -> dict[str, str]:
    """Each id's label column, from `--label` pairs. `tags` is the default column of every noul."""
    nouls = _nouls(template) if tags else []
    if tags and not nouls:
        raise SetupError(f"--tags {tags}: {template.path} has no noul question")
    columns = {name: template.default_labels.get(name, name) for name in template.ids}
    columns |= dict.fromkeys(nouls, tags or "")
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

    def __init__(
        self,
        job: BatchJob,
        columns: dict[str, str],
        tags: str | None = None,
        *,
        may_lack_labels: bool = False,
    ) -> None:
        self.job, self._may_lack_labels = job, may_lack_labels
        self._columns = []
        for table in job.tables:
            own = columns
            if may_lack_labels:  # a column that was named must still be somewhere
                absent = [it for it in columns.values() if not any(t.has(it) for t in job.tables)]
                own = {
                    id: it
                    for id, it in columns.items()
                    if table.has(it) or (it != id and it in absent)
                }
            self._columns.append(_find_columns(table, job, own, tags))
        self._unfit = [it.column(UNFIT) if it.has(UNFIT) else None for it in job.tables]
        self._check_hidden()
        self._parsers = [_parsers(job, file, own, tags) for file, own in enumerate(self._columns)]
        # Identifies which rows are asked what, for the resume journal.
        self.digest = fingerprint(job.digest, *self._columns, tags)
        # How many rows have a label for each id, and how many `rows` yields.
        self.counts: Counter[str] = Counter()
        self.row_count = 0
        self._validate()

    def rows(self) -> Iterator[Row]:
        """The rows with a label, and the unreadable rows, so that those count as failed."""
        return (row for row in self.job.rows() if self._is_unreadable(row) or self.labels(row))

    def spec(self, row: Row, name: str) -> Question | Field:
        return self.job.request(row).questions.get(name) or self.job.template[name]

    def labels(self, row: Row) -> dict[str, Any]:
        """The row's labels by id. A question's is an index into its `option_names`."""
        labels = {}
        for name, index in () if self._is_unreadable(row) else self._columns[row.file].items():
            try:
                # `#N/A` is how a lookup says that it found no label.
                if (problem := problem_with(cell := row.cells[index])) and cell != "#N/A":
                    raise LabelError(problem)
                label = self._parsers[row.file][name](row, from_label_studio(cell))
            except LabelError as error:
                column, text = self.job.tables[row.file].columns[index], shorten(to_text(cell))
                raise LabelError(f"column `{column}`: the label `{text}` {error}") from error
            if label is not UNLABELLED:
                labels[name] = label
        return labels

    def no_option_fits(self, row: Row) -> list[str]:
        """The ids that an export of feedback lists for this row."""
        if row.error or (index := self._unfit[row.file]) is None:
            return []
        listed, columns = f", {to_text(row.cells[index])}, ", self.job.tables[row.file].columns
        own = {id: columns[at] for id, at in self._columns[row.file].items()}
        return [id for id in self.job.template.ids if f", {own.get(id, id)}, " in listed]

    def key(self, row: Row, name: str, label: Any) -> str:
        """A hash of the state and the label, by which `--compare` pairs the rows of two runs."""
        # Options may be put in another order; a level or a side is known by its index.
        if isinstance(question := self.spec(row, name), Choice):
            label = option_names(question)[label]
        parts = [self.job.state(row), self.job.images(row), label]
        if self.job.template.varies:  # the state alone may be the same in many rows
            parts.append(self.job.question_cells(row))
        return fingerprint(encode(parts))

    def keys(self) -> Iterator[tuple[str, str]]:
        """The id and the `key` of every label."""
        for row in self.rows():
            for name, label in self.labels(row).items():
                yield name, self.key(row, name, label)

    def _is_unreadable(self, row: Row) -> bool:
        try:
            self.job.request(row)
        except SystemOneError:
            return True
        return bool(row.error)

    def _check_hidden(self) -> None:
        for file, (table, own) in enumerate(zip(self.job.tables, self._columns, strict=True)):
            for name, index in own.items():
                if index in self.job.columns_shown(file):
                    raise SetupError(
                        f"{table.path}: the column `{table.columns[index]}` has the labels of "
                        f"`{name}`, and the model would read it; keep it out of the state and the "
                        "questions"
                    )

    def _validate(self) -> None:
        errors, job = [], self.job
        for row in job.rows():
            try:
                labels = self.labels(row)
            except LabelError as error:
                errors.append(f"{job.place(row)}, {error}")
            else:
                self.counts.update(labels.keys())
                self.row_count += bool(labels) or self._is_unreadable(row)
            if len(errors) > MAX_ERRORS_SHOWN:
                break
        if errors:
            raise SetupError(first_errors(errors))
        if self._may_lack_labels:
            return
        if not self.counts:
            cause = next(
                (f" ({job.short_place(it)} {it.error})" for it in self.rows() if it.error), ""
            )
            raise SetupError(f"{job.name}: no row has a label{cause}")
        for name in set(job.template.ids) - self.counts.keys():
            log.warning("No row has a label for `%s`, so it is left out", name)


def first_errors(lines: list[str]) -> str:
    return "\n".join(lines[:MAX_ERRORS_SHOWN] + ["and more"] * (len(lines) > MAX_ERRORS_SHOWN))


def _find_columns(
    table: Table, job: BatchJob, columns: dict[str, str], tags: str | None
) -> dict[str, int]:
    """Where another file has an id's column, this one may name it by the id, or go without."""
    has_several_nouls = len(_nouls(job.template)) > 1
    names = {}
    for id, column in columns.items():
        if job.template.varies and not table.has(column) and table.has(LABELS_COLUMN):
            names[id] = LABELS_COLUMN
        elif table.has(column) or not any(other.has(column) for other in job.tables):
            names[id] = column
        elif table.has(id):
            names[id] = id
    if names and (absent := [column for id, column in columns.items() if id not in names]):
        listed = "`, `".join(dict.fromkeys(absent))
        log.warning("%s: has no column `%s`, so its rows lack those labels", table.path, listed)
    return {
        id: table.column(column, _column_hint(id, column == tags, has_several_nouls))
        for id, column in (names or columns).items()
    }


def _parsers(
    job: BatchJob, file: int, columns: dict[str, int], tags: str | None
) -> dict[str, Parser]:
    """For one file, since each spells its dates and numbers in its own way."""
    table, nouls = job.tables[file], _nouls(job.template)
    tag_parser = TagParser(nouls)
    tags_column = table.column(tags) if tags and table.has(tags) else None

    def parser_for(id: str, index: int) -> Parser:
        if not isinstance(spec := job.template[id], Question):
            cells = (row.cells[index] for row in table.rows() if not row.error)
            parse = field_label_parser(spec, cells)
        elif id in nouls and index == tags_column:
            parse = tag_parser.parser_for(id)
        elif job.template.varies:
            return _parser_by_row(job, file, id, index)
        else:
            parse = LabelParser(spec)
        return lambda _, cell: parse(cell)

    return {id: parser_for(id, index) for id, index in columns.items()}


def _parser_by_row(job: BatchJob, file: int, id: str, index: int) -> Parser:
    def labelled(row: Row, cell: Any) -> Iterator[tuple[Any, Question, dict[str, str]]]:
        """Nothing if the row does not ask this question."""
        with suppress(SystemOneError):
            request = job.request(row)
            if question := request.questions.get(id):
                by_id = from_json(cell)
                label = by_id.get(id) if isinstance(by_id, dict) else cell
                yield label, question, request.lettered.get(id, {})

    table, rows = job.tables[file], (it for it in job.rows() if it.file == file and not it.error)
    parse = RowLabelParser(
        f"{table.path}, column `{table.columns[index]}`",
        (it for row in rows for it in labelled(row, row.cells[index])),
    )
    return lambda row, cell: next((parse(*it) for it in labelled(row, cell)), UNLABELLED)


def _nouls(template: RequestTemplate) -> list[str]:
    kinds = {name: {*map(type, template.variants(name))} for name in template.ids}
    return [name for name, own in kinds.items() if own == {Noul}]


def _column_hint(name: str, is_tags: bool, has_several_nouls: bool) -> str:
    if is_tags:
        return "; name it with --tags"
    tags = ", or a column that lists the true nouls with --tags COLUMN" * has_several_nouls
    return f"; name the labels with --label {name}=COLUMN{tags}"
