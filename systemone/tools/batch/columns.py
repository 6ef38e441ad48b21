"""The columns that a batch adds to a table, and their values for a row."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from systemone.protocol.fields import ListField
from systemone.protocol.schema import Question
from systemone.sdk.columns import follow, of_field, of_question
from systemone.sdk.rows.job import RequestTemplate
from systemone.sdk.rows.runner import RowResult


class Column(Struct):
    name: str
    kind: type
    read: Callable[[RowResult], Any]


def added_columns(
    template: RequestTemplate,
    thresholds: Collection[str],
    fitted: Collection[str],
    *,
    nested: bool,
    probabilities: bool,
    diagnostics: bool,
    pages: bool = False,
) -> Iterator[Column]:
    """`thresholds` are the ids that have `accept` in some row, and `fitted` that or a `reason`."""

    def judgement(name: str) -> Iterator[Column]:
        if name in thresholds:
            yield Column(f"{name}.accept", bool, lambda record: record.accept.get(name))
        if name in fitted:
            yield Column(f"{name}.reason", str, lambda record: record.reason.get(name))

    if nested:
        yield Column("answers", dict, lambda record: record.answers)
        if thresholds:
            yield Column("accept", dict, lambda record: record.accept or None)
        if fitted:
            yield Column("reason", dict, lambda record: record.reason or None)
    else:
        for name in template.questions:
            for path, kind in _question_parts(template, name, probabilities).items():
                yield Column(".".join([name, *path]), kind, partial(_follow, [name, *path]))
            yield from judgement(name)
        for name, field in template.fields.items():
            for key, kind in of_field(field).items():
                yield Column(f"{name}.{key}", kind, partial(_follow, [name, key]))
            yield from judgement(name)
    if pages and nested:
        yield Column("pages", dict, lambda record: record.pages or None)
    elif pages:
        for name in template.ids:
            is_list = isinstance(template[name], ListField)
            yield Column(f"{name}.page", str if is_list else int, partial(_page, name))
    if diagnostics:
        yield Column("model", str, lambda r: r.identity and r.identity.model)
        yield Column("fingerprint", str, lambda r: r.identity and r.identity.fingerprint)
        yield Column("latency_ms", float, lambda record: record.latency_ms)
    yield Column("error", str, lambda record: record.error)


def _question_parts(
    template: RequestTemplate, name: str, probabilities: bool
) -> dict[tuple[str, ...], type]:
    """Where rows have their own options, their probabilities are one column of JSON."""
    has_columns = probabilities and template.has_same_options(name)
    questions = (it for it in template.variants(name) if isinstance(it, Question))
    parts = {(*path,): kind for it in questions for path, kind in of_question(it, has_columns)}
    return parts | {("probabilities",): str} if probabilities and not has_columns else parts


def widen_inexact(columns: list[Column], records: Iterable[RowResult]) -> None:
    """A column of numbers becomes text if it has an integer that a double would round."""
    for record in records:
        for column in columns:
            value = column.read(record) if column.kind is float else None
            if isinstance(value, int) and abs(value) > 2**53:
                column.kind = str


def _follow(path: list[str], record: RowResult) -> Any:
    return follow(record.answers, path)


def _page(name: str, record: RowResult) -> Any:
    return record.pages.get(name)
