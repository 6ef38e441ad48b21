"""Training from start to end: read and check the rows, embed them, fit, certify, write."""

import logging
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from systemone.config.atomic import check_writable, write_file
from systemone.config.catalog import EncoderOptions, Entry, load_catalog
from systemone.config.loading import load_settings
from systemone.config.settings import Settings
from systemone.engines import loading
from systemone.engines.base import Encoder, Vectors
from systemone.fit.certificates import check_option_rows, check_replaceable, check_rows, read_goals
from systemone.fit.embeddings import embed_texts
from systemone.fit.evals.dataset import LabelledDataset, label_columns
from systemone.fit.training.examples import Examples, check_classes, read_examples
from systemone.fit.training.fitting import Target, fit_weights
from systemone.fit.training.language_model import LanguageModels, is_url
from systemone.fit.training.options import TrainOptions
from systemone.fit.training.questions import QuestionReport, finish_question
from systemone.fit.training.summary import summarise
from systemone.heads import classifier_file as stored
from systemone.heads.base import Content
from systemone.heads.certification import Goals
from systemone.heads.maps import Floats
from systemone.prompts.builder import count_options, option_descriptions
from systemone.protocol.errors import SetupError
from systemone.sdk.rows.job import BatchJob, RequestTemplate
from systemone.service.bundles.loading import with_bundle

log = logging.getLogger(__name__)


class TrainingResult(Struct, frozen=True):
    """`str` gives the summary that the command prints."""

    path: Path
    questions: dict[str, QuestionReport]
    summary: str
    # The questions for which a certificate was asked, and none was found.
    uncertified: list[str]

    def __str__(self) -> str:
        return self.summary


async def run_training(
    tables: list[Path], questions: Path, out: Path, options: TrainOptions
) -> TrainingResult:
    _check_options(options, out, inputs=[*tables, questions])
    teacher, fallback = options.get("teacher"), options.get("fallback")
    settings = with_bundle(load_settings(options.get("config")))
    entry = _encoder_entry(options.get("encoder"), settings)
    template = RequestTemplate(questions, "questions")
    goals = read_goals(
        template, options.get("max_error"), options.get("min_recall"), options.get("min_precision")
    )
    job, examples = _read(tables, template, goals, options)
    wanted = {id: (Content.of(template.questions[id]), goals[id]) for id in examples.labels}
    if not options.get("force"):
        check_replaceable(out, wanted)

    encoder = await loading.load_engine(entry, settings)
    assert isinstance(encoder, Encoder)
    with ExitStack() as journals:
        models = LanguageModels(job, out, options, journals)
        try:
            if teacher:
                teacher, examples = await models.teach(teacher, examples)
                _check_examples(examples, job, goals, options, teacher)
            embeddings, targets = await _embed(encoder, job, examples, options.get("cache", True))
        finally:
            await encoder.close()
        model: stored.FallbackModel | None = None
        logits: dict[str, Floats] = {}
        if fallback:
            model, logits = await models.raw_logits(fallback, examples)

        log.info("Fitting %d rows", len(embeddings))
        weights = fit_weights(embeddings, targets)
        outcomes = {
            id: finish_question(
                id, job, examples, embeddings, target, weights, logits.get(id), goals[id]
            )
            for id, target in targets.items()
        }
        trained = {id: outcome.trained for id, outcome in outcomes.items()}
        prefix = entry.encoder.prefix if entry.encoder else None
        description = stored.Description(
            version=1,
            encoder=stored.EncoderRecord(entry.name, encoder.source, prefix, encoder.info.digest),
            labelled_centres=len(embeddings),
            min_similarity=weights.min_similarity,
            teacher=teacher,
            fallback_model=model if any(it.fallback for it in trained.values()) else None,
            questions=trained,
        )
        file = stored.StoredClassifier(description, weights.mean, weights.centres, weights.weights)
        summary = "\n\n".join(summarise(id, outcome, teacher) for id, outcome in outcomes.items())
        certified = {id: wanted[id] for id, it in trained.items() if it.fitted.threshold}
        if not options.get("force"):
            check_replaceable(out, certified, summary)
        write_file(out, stored.encode_classifier(file))
    uncertified = [id for id in trained if goals[id] and id not in certified]
    return TrainingResult(out, {id: it.report for id, it in outcomes.items()}, summary, uncertified)


def _check_options(options: TrainOptions, out: Path, inputs: list[Path]) -> None:
    if is_url(options.get("fallback") or ""):
        raise SetupError(
            "--fallback: name a model, which the server will load; a URL cannot be one"
        )
    if options.get("teacher") and (options.get("labels") or options.get("tags")):
        raise SetupError("--teacher makes the labels itself; leave out --label and --tags")
    for path in inputs:
        if not path.is_file() and not path.is_dir():
            raise SetupError(f"{path}: is not a file")
        if out.exists() and out.samefile(path):
            raise SetupError(f"{out}: would overwrite {path}; choose another name")
    if out.is_dir():
        raise SetupError(f"{out}: is a folder, and a classifier is one file; choose another name")
    check_writable(out)


def _encoder_entry(name: str | None, settings: Settings) -> Entry:
    catalog = load_catalog(settings.catalog)
    entry = catalog.find(name or str(catalog.defaults.encoder))
    if entry.encoder is None and entry in catalog.models:
        listed = ", ".join(it.name for it in catalog.models if it.encoder)
        raise SetupError(f"--encoder: {entry.name} is not a sentence encoder; try one of: {listed}")
    return structs.replace(entry, encoder=entry.encoder or EncoderOptions())


def _read(
    tables: list[Path], template: RequestTemplate, goals: dict[str, Goals], options: TrainOptions
) -> tuple[BatchJob, Examples]:
    state, tags = options.get("state", ()), options.get("tags")
    pairs = [f"{id}={column}" for id, column in options.get("labels", {}).items()]
    columns = {} if options.get("teacher") else label_columns(template, pairs, tags)
    states = [state] if isinstance(state, str) else state
    job = BatchJob(tables, template, states, (), options.get("encoding", "utf-8"), columns.values())
    labels_of = LabelledDataset(job, columns, tags).labels if columns else None
    examples = read_examples(job, labels_of, drop_conflicts=options.get("drop_conflicts", False))
    cascade = bool(options.get("fallback"))
    check_rows(job.name, len(examples.rows), Goals(options.get("max_error")), cascade=cascade)
    if labels_of:
        _check_examples(examples, job, goals, options)
    return job, examples


def _check_examples(
    examples: Examples,
    job: BatchJob,
    goals: dict[str, Goals],
    options: TrainOptions,
    teacher: str | None = None,
) -> None:
    cascade = bool(options.get("fallback"))
    for id, labels in examples.labels.items():
        check_rows(f"`{id}`", len(examples.labelled(id)), goals[id], cascade=cascade)
        check_option_rows(id, job.template.questions[id], labels, goals[id], cascade=cascade)
    check_classes(examples, job.template.questions, teacher)


async def _embed(
    encoder: Encoder, job: BatchJob, examples: Examples, cache: bool
) -> tuple[Vectors, dict[str, Target]]:
    questions, rows = job.template.questions, zip(examples.rows, examples.texts, strict=True)
    texts = {job.place(row): text for row, text in rows}
    ends = [len(texts)]
    for id in examples.labels:
        options = enumerate(option_descriptions(questions[id]), start=1)
        texts |= {f"`{id}`, option {number}": text for number, text in options}
        ends.append(len(texts))
    embeddings, *by_question = np.split(await embed_texts(encoder, texts, cache=cache), ends[:-1])
    return embeddings, {
        id: Target(count_options(questions[id]), labels, vectors)
        for (id, labels), vectors in zip(examples.labels.items(), by_question, strict=True)
    }
