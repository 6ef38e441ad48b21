"""`systemone.train` from start to end: read and check the rows, choose, certify, write."""

import asyncio
import datetime
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

import msgspec
import numpy as np
from msgspec import Struct

from systemone.config.atomic import check_writable, write_file
from systemone.config.loading import load_settings
from systemone.config.settings import Dtype, EngineName
from systemone.fit.certificates import check_replaceable, check_rows, read_goals
from systemone.fit.embeddings import Embedder
from systemone.fit.evals.dataset import LabelledDataset, label_columns
from systemone.fit.evals.labels import option_names
from systemone.fit.scope import fit_scope
from systemone.fit.training.cascade import FinishedQuestion, finish_question
from systemone.fit.training.examples import Examples, check_examples, read_examples
from systemone.fit.training.language_model import LanguageModels, ModelLabels, is_url
from systemone.fit.training.report import QuestionReport, report_on, summarise, summarise_choice
from systemone.fit.training.selection import CandidateSearch, Combination, Selection
from systemone.heads.base import Content
from systemone.heads.certification import Goals
from systemone.heads.classifier_file import RowHashes, StoredClassifier, encode_classifier
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Question
from systemone.sdk.rows.job import BatchJob, RequestTemplate
from systemone.sdk.typed.questions import questions_for
from systemone.service.bundles.loading import with_bundle

PathLike: TypeAlias = str | os.PathLike[str]
Rows: TypeAlias = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]


class TrainOptions(TypedDict, total=False):
    """Each has the meaning of the `systemone train` flag of its name."""

    state: str | Sequence[str]
    image: str | Sequence[str]
    # The column of each question whose column is not named by its id.
    labels: Mapping[str, str]
    tags: str | None
    encoding: str
    drop_conflicts: bool
    encoder: str | None
    cache: bool
    max_error: float | None
    # By `ID.OPTION`.
    min_recall: Mapping[str, float]
    min_precision: Mapping[str, float]
    force: bool
    fallback: str | None
    teacher: str | None
    # The rest are for the fallback and the teacher.
    engine: EngineName | None
    dtype: Dtype | None
    config: str | os.PathLike[str] | None
    api_key: str | None
    timeout: float | None


class TrainingResult(Struct, frozen=True):
    """`str` gives the summary that the command prints."""

    path: Path
    questions: dict[str, QuestionReport]
    summary: str
    # What the classifier adds up, such as an encoder's name and `n-grams`.
    chosen: list[str]
    # The questions for which a certificate was asked, and none was found.
    uncertified: list[str]

    def __str__(self) -> str:
        return self.summary


def train(
    rows: Rows,
    questions: PathLike | Mapping[str, Question | Mapping[str, Any]] | type,
    out: PathLike,
    **options: Unpack[TrainOptions],
) -> TrainingResult:
    """Trains a classifier and writes it to `out`. Raises `SetupError` for input that is refused.

    `rows` is a table's path, a list of paths, a data frame, or the rows as dictionaries.
    `questions` is a file's path, or the questions or the class as `decide` takes them.
    """
    if unknown := options.keys() - TrainOptions.__optional_keys__:
        raise TypeError(f"train() got an unexpected keyword argument {min(unknown)!r}")
    if isinstance(questions, type):
        questions = questions_for(questions)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as journals:
        tables = [Path(path).expanduser() for path in _as_files(rows, Path(folder))]
        if not isinstance(questions, str | os.PathLike):
            questions = _write(Path(folder, "questions.json"), [dict(questions)])
        training = _train(
            tables, Path(questions).expanduser(), Path(out).expanduser(), options, journals
        )
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # a notebook's thread already has an event loop
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, training).result()
        return asyncio.run(training)


async def _train(
    tables: list[Path], questions: Path, out: Path, options: TrainOptions, journals: ExitStack
) -> TrainingResult:
    _check_options(options, out, inputs=[*tables, questions])
    teacher, fallback = options.get("teacher"), options.get("fallback")
    template = RequestTemplate(questions, "questions")
    goals = read_goals(
        template, options.get("max_error"), options.get("min_recall"), options.get("min_precision")
    )
    dataset, settings = (
        _open(tables, template, options),
        with_bundle(load_settings(options.get("config"))),
    )
    job = dataset.job
    embedder = Embedder(job, settings, cache=options.get("cache", True))
    selector = CandidateSearch(embedder, options.get("encoder"))
    examples = await read_examples(
        dataset,
        embedder,
        unlabelled=bool(teacher),
        drop_conflicts=options.get("drop_conflicts", False),
    )
    check_rows(
        job.name, len(examples.rows), Goals(options.get("max_error")), cascade=bool(fallback)
    )
    wanted = {id: (Content.of(template.questions[id]), goals[id]) for id in examples.labels}
    if not options.get("force"):
        check_replaceable(out, wanted)

    where = {
        name: options.get(name) for name in ("engine", "dtype", "config", "api_key", "timeout")
    }
    models = LanguageModels(job, out, where, journals)
    if teacher:
        teacher = await models.teach(teacher, examples)
    check_examples(examples, template.questions, goals, cascade=bool(fallback), teacher=teacher)
    selection = await selector.select(examples)
    if fallback:
        await models.ask_fallback(fallback, examples)
    stored, finished = _fit(examples, selection, selector, models.found, goals, template)

    reports = {id: report_on(id, it, examples, job) for id, it in finished.items()}
    paragraphs = [
        summarise(
            id,
            it,
            reports[id],
            examples.labels[id],
            option_names(template.questions[id]),
            models.found.notes.get(id),
        )
        for id, it in finished.items()
    ]
    summary = "\n\n".join([summarise_choice(examples, selection), *paragraphs])
    certified = {id: wanted[id] for id, it in stored.trained.items() if it.fitted.threshold}
    if not options.get("force"):
        check_replaceable(out, certified, summary)
    # Short texts can be recovered from their vectors.
    write_file(out, encode_classifier(stored), mode=0o600)
    uncertified = [id for id in finished if goals[id] and id not in certified]
    return TrainingResult(out, reports, summary, [it.name for it in selection.chosen], uncertified)


def _fit(
    examples: Examples,
    selection: Selection,
    selector: CandidateSearch,
    models: ModelLabels,
    goals: Mapping[str, Goals],
    template: RequestTemplate,
) -> tuple[StoredClassifier, dict[str, FinishedQuestion]]:
    embedded = [(it.embedded, it.centres) for it in selection.kernels]
    scope, in_scope = fit_scope(
        examples.schema, examples.readings, examples.labels, embedded, selection.kept
    )
    finished, combinations = {}, []
    for id, target in selector.targets(examples).items():
        combinations.append(combination := Combination.fit(selection.chosen, id, target))
        finished[id] = finish_question(
            Content.of(template.questions[id]),
            combination.logits(selection.chosen, id),
            target.labels,
            in_scope[id],
            goals[id],
            models.logits.get(id),
            models.teachers.get(id),
        )
    stored = StoredClassifier(
        {id: template.questions[id] for id in finished},
        {id: it.trained for id, it in finished.items()},
        models.fallback if any(it.trained.fallback for it in finished.values()) else None,
        scope,
        [learner.predictor() for learner in selection.chosen],
        np.hstack([np.outer(it.scales, np.ones_like(it.bias)) for it in combinations]),
        np.concatenate([it.bias for it in combinations]),
        RowHashes.of(examples.digests),
    )
    return stored, finished


def _check_options(options: TrainOptions, out: Path, inputs: list[Path]) -> None:
    if is_url(options.get("fallback") or ""):
        raise SetupError(
            "--fallback: name a model, which the server will load; a URL cannot be one"
        )
    for path in inputs:
        if not path.is_file() and not path.is_dir():
            raise SetupError(f"{path}: is not a file")
        if out.exists() and out.samefile(path):
            raise SetupError(f"{out}: would overwrite {path}; choose another name")
    if out.is_dir():
        raise SetupError(f"{out}: is a folder, and a classifier is one file; choose another name")
    check_writable(out)


def _open(tables: list[Path], template: RequestTemplate, options: TrainOptions) -> LabelledDataset:
    state, images = (
        [it] if isinstance(it, str) else it
        for it in (options.get("state", ()), options.get("image", ()))
    )
    pairs, tags = (
        [f"{id}={column}" for id, column in options.get("labels", {}).items()],
        options.get("tags"),
    )
    columns = label_columns(template, pairs, tags)
    job = BatchJob(
        tables, template, state, images, options.get("encoding", "utf-8"), columns.values()
    )
    return LabelledDataset(job, columns, tags, may_lack_labels=bool(options.get("teacher")))


def _as_files(rows: Any, folder: Path) -> list[PathLike]:
    if isinstance(rows, str | os.PathLike):
        return [rows]
    # The tables of Polars, Arrow and pandas iterate over their columns, not over their rows.
    if hasattr(rows, "to_dicts"):
        rows = rows.to_dicts()
    elif hasattr(rows, "to_pylist"):
        rows = rows.to_pylist()
    elif hasattr(rows, "columns") and hasattr(rows, "notna"):
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    items = list(rows) if isinstance(rows, Iterable) else [rows]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return items
    if not items or not all(isinstance(item, Mapping) for item in items):
        raise SetupError("rows: give a table's path, a data frame, or a dictionary for each row")
    return [_write(folder / "rows.jsonl", items)]


def _write(path: Path, lines: Iterable[object]) -> Path:
    try:
        path.write_bytes(msgspec.json.Encoder(enc_hook=_as_json).encode_lines(lines))
    except (TypeError, msgspec.EncodeError) as error:
        raise SetupError(f"the {path.stem} cannot be written as JSON: {error}") from error
    return path


def _as_json(cell: Any) -> Any:
    """Most columns are never read, so no type is a reason to stop."""
    if isinstance(cell, datetime.date):
        return cell.isoformat()
    if isinstance(cell, Mapping):
        return dict(cell)
    return cell.tolist() if isinstance(cell, np.generic | np.ndarray) else str(cell)
