"""Makes a calibration from a labelled run, and a text summary of the fit."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from msgspec import Struct, structs

from systemone.config.settings import Settings
from systemone.fit.certificates import baseline_of, check_option_rows, check_rows, describe, listed
from systemone.fit.embeddings import Embedded, Embedder, RowState, find_encoder
from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import compute_metrics, question_outcomes
from systemone.fit.evals.predictions import EvalRun
from systemone.fit.evals.runners import RawRunner, content_of
from systemone.fit.field_calibration import calibrate_field
from systemone.fit.maps import FittedMap, fit
from systemone.fit.schema import infer_schema, repeats_by_chance
from systemone.fit.scope import NO_LABEL, fit_scope, is_foreign, sample_rows
from systemone.heads.base import Content, Threshold
from systemone.heads.calibration import VERSION, Calibration, Fitted
from systemone.heads.certification import NO_OPTION, Evidence, Goals, certify
from systemone.heads.maps import Floats, Labels, log_softmax, logits_of
from systemone.heads.scope import Scope
from systemone.heads.states import Reading, StateSchema
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.fields import EstimateField
from systemone.protocol.schema import Question
from systemone.sdk.rows.job import RequestTemplate

log = logging.getLogger(__name__)

METHODS = {
    "raw": "nothing helped, so the raw answers are kept",
    "temperature": "a temperature",
    "bias": "a temperature and a bias for each option",
    "matrix": "a matrix over the options' logits",
}
# The start of a text shows what it is about, and a request then waits little for the encoder.
SCOPE_CHARACTERS = 1_000
MAX_LOST = 0.1


def check_dataset(
    dataset: LabelledDataset, goals: Mapping[str, Goals]
) -> dict[str, tuple[Content, Goals]]:
    """Refuses too few rows before a model is asked. Returns what the file is to certify."""
    template = dataset.job.template
    for name, count in dataset.counts.items():
        check_rows(f"`{name}`", count, goals[name])
    return {name: (content_of(name, template), goals[name]) for name in dataset.counts}


def check_fields(template: RequestTemplate) -> None:
    for name, field in template.fields.items():
        if isinstance(field, EstimateField):
            raise SetupError(
                f"{template.path}: `{name}` is an estimate, which has no p_null or confidence to "
                "fit; leave it out here, and add it to the requests"
            )


class FittedScope(Struct):
    scope: Scope
    # By id, and by a row's file and number: whether it is in the scope of the other rows. A copy of
    # an earlier row is not there.
    inside: dict[str, dict[tuple[str | None, int], bool]]


class _Rows(Struct):
    schema: StateSchema
    states: list[RowState]
    readings: list[Reading]
    # By id: 0 for a row that has a label, or else NO_LABEL or NO_OPTION.
    roles: dict[str, Labels]


async def _distinct_rows(
    dataset: LabelledDataset, embedder: Embedder, goals: Mapping[str, Goals]
) -> _Rows:
    """A copy of a row is no further evidence, so it loses its label. Refuses too few rows."""
    job, states, labels = dataset.job, [], []
    for row in job.rows():
        with suppress(SystemOneError):  # the run reports such a row
            if (own := dataset.labels(row)) or dataset.no_option_fits(row):
                states.append(await embedder.read(row))
                labels.append(own)
    if not states:
        raise SetupError(f"{job.name}: no labelled row has a state that can be read")
    schema, readings, _ = structs.astuple(infer_schema(states, is_whole=True))
    digests = [it.digest(row.images) for it, row in zip(readings, states, strict=True)]
    by_chance = repeats_by_chance(schema, readings, [*zip(digests, map(str, labels), strict=True)])
    ids, roles = [id for id in job.template.ids if dataset.counts[id]], {}
    # In the order of a file: its questions, and then its fields.
    for id in sorted(ids, key=lambda id: not isinstance(job.template[id], Question)):
        first: dict[object, int] = {}
        for at, own in enumerate(labels):
            if id in own:
                first.setdefault(at if by_chance else (digests[at], str(own[id])), at)
        unfit = [id in dataset.no_option_fits(it.row) for it in states]
        roles[id] = np.where(unfit, NO_OPTION, NO_LABEL)
        roles[id][[*first.values()]] = 0
        if copies := sum(id in own for own in labels) - len(first):
            log.warning("`%s`: %d rows repeat another; each counts once", id, copies)
        check_rows(f"`{id}`", len(first), goals[id])
        if isinstance(question := job.template[id], Question):
            options = np.array([labels[at][id] for at in first.values()])
            check_option_rows(id, question, options, goals[id])
    return _Rows(schema, states, readings, roles)


async def scope_of(
    dataset: LabelledDataset, goals: Mapping[str, Goals], settings: Settings
) -> FittedScope:
    job, embedder = dataset.job, Embedder(dataset.job, settings, cache=True)
    schema, rows, readings, labels = structs.astuple(await _distinct_rows(dataset, embedder, goals))
    texts, defaults = [it.text[:SCOPE_CHARACTERS] for it in readings], embedder.catalog.defaults

    async def embed(name: str | None) -> Embedded:
        return await embedder.embed(find_encoder(name, embedder.catalog), rows, texts)

    embedded = [await embed(defaults.encoder)] if any(texts) else []
    if embedded and is_foreign(embedded[0]):
        embedded = [await embed(defaults.multilingual_encoder)]
    if any(it.images for it in rows):
        embedded.append(await embed(defaults.image_encoder))
    kept = sample_rows(labels)
    scope, inside = fit_scope(
        schema, readings, labels, [(it, it.vectors[kept]) for it in embedded], kept
    )
    places = [(job.file_of(it.row), it.row.number) for it in rows]
    return FittedScope(
        structs.replace(scope, max_characters=SCOPE_CHARACTERS),
        {
            id: {places[at]: bool(own[at]) for at in np.flatnonzero(labels[id] == 0)}
            for id, own in inside.items()
        },
    )


def calibrate_run(
    run: EvalRun, goals: Mapping[str, Goals], scope: FittedScope | None, max_lost: float = MAX_LOST
) -> tuple[Calibration, str]:
    runner, template = run.runner, run.runner.job.template
    assert isinstance(runner, RawRunner)
    evidence = run.examples
    if scope:
        evidence = {
            name: [
                it for it in run.examples.get(name, ()) if (it.file, it.row) in scope.inside[name]
            ]
            for name in template.ids
            if name in scope.inside
        }
    for name, examples in evidence.items():
        check_rows(f"`{name}`", len(examples), goals[name])
    questions, fields, paragraphs = {}, {}, []
    for name, examples in evidence.items():
        in_scope = np.array([not scope or scope.inside[name][it.file, it.row] for it in examples])
        if not isinstance(question := template[name], Question):
            fields[name], lines = calibrate_field(
                name, question, template.locale, examples, goals[name], in_scope, max_lost
            )
            paragraphs.append("\n  ".join(lines))
            continue
        logits = logits_of([example.answer for example in examples])
        labels = np.array([example.label for example in examples])
        fitted = fit(logits, labels, runner.temperatures[name])
        held_out = np.exp(fitted.held_out)
        certificate = (
            certify(Evidence([held_out], labels, in_scope), goals[name]) if goals[name] else None
        )
        threshold = certificate if isinstance(certificate, Threshold) else None
        baseline = baseline_of(held_out, certificate, in_scope if scope else None)
        questions[name] = Fitted(Content.of(question), len(labels), fitted.map, threshold, baseline)
        lines = [
            f"{name}: {METHODS[fitted.map.method]} ({len(labels):,} rows)",
            *_gains(fitted, logits, labels, runner.temperatures[name]),
            *_unseen(option_names(question), labels, fitted),
            *(describe(certificate, option_names(question), labels) if certificate else ()),
        ]
        paragraphs.append("\n  ".join(lines))
    is_certified = any(it.threshold for it in (questions | fields).values())
    calibration = Calibration(
        VERSION,
        runner.model,
        runner.base_fingerprint,
        questions,
        fields,
        scope=scope.scope if scope and is_certified else None,
        principal=runner.principal,
    )
    return calibration, "\n\n".join(paragraphs)


def _gains(fitted: FittedMap, logits: Floats, labels: Labels, temperature: float) -> Iterator[str]:
    before, after = (
        compute_metrics(question_outcomes(np.exp(logprobs), labels, is_scale=False))
        for logprobs in (log_softmax(logits / temperature), fitted.held_out)
    )
    yield f"{'':<10}{'raw':>7}  cross-validated"
    for name in ("accuracy", "log_loss", "ece"):
        yield f"{name:<10}{before[name]:>7.3f}  {after[name]:.3f}"


def _unseen(names: list[str], labels: Labels, fitted: FittedMap) -> Iterator[str]:
    unseen = [names[index] for index in np.setdiff1d(np.arange(len(names)), labels)]
    if unseen and fitted.map.bias:
        yield f"The fit saw no row of {listed(unseen)}, so it makes that unlikely. Label some."
