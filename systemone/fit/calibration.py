"""Makes a calibration from a labelled run, and a text summary of the fit."""

from collections.abc import Iterator, Mapping

import numpy as np

from systemone.fit.certificates import baseline_of, check_option_rows, check_rows, describe, listed
from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import compute_metrics, question_outcomes
from systemone.fit.evals.predictions import EvalRun
from systemone.fit.evals.runners import RawRunner, content_of
from systemone.fit.field_calibration import calibrate_field
from systemone.fit.maps import FittedMap, fit
from systemone.heads.base import Content, Threshold
from systemone.heads.calibration import VERSION, Calibration, Fitted
from systemone.heads.certification import Evidence, Goals, certify
from systemone.heads.maps import Floats, Labels, log_softmax, logits_of
from systemone.protocol.errors import SetupError
from systemone.protocol.fields import EstimateField
from systemone.protocol.schema import Question
from systemone.sdk.rows.job import RequestTemplate

METHODS = {
    "raw": "nothing helped, so the raw answers are kept",
    "temperature": "a temperature",
    "bias": "a temperature and a bias for each option",
    "matrix": "a matrix over the options' logits",
}
NEARLY_ALL = 0.9
MAX_LOST = 0.1


def check_dataset(
    dataset: LabelledDataset, goals: Mapping[str, Goals]
) -> dict[str, tuple[Content, Goals]]:
    """Refuses too few rows before a model is asked. Returns what the file is to certify."""
    template = dataset.job.template
    for name, count in dataset.counts.items():
        check_rows(f"`{name}`", count, goals[name])
    for name, own in goals.items():
        if (own.min_recall or own.min_precision) and isinstance(
            question := template[name], Question
        ):
            labels = np.array([dataset.labels(row).get(name, -1) for row in dataset.rows()])
            check_option_rows(name, question, labels, own)
    return {name: (content_of(name, template), goals[name]) for name in dataset.counts}


def check_fields(template: RequestTemplate) -> None:
    for name, field in template.fields.items():
        if isinstance(field, EstimateField):
            raise SetupError(
                f"{template.path}: `{name}` is an estimate, which has no p_null or confidence to "
                "fit; leave it out here, and add it to the requests"
            )


def calibrate_run(
    run: EvalRun, goals: Mapping[str, Goals], max_lost: float = MAX_LOST
) -> tuple[Calibration, str]:
    runner, template = run.runner, run.runner.job.template
    assert isinstance(runner, RawRunner)
    questions, fields, paragraphs = {}, {}, []
    for name, examples in run.examples.items():
        check_rows(f"`{name}`", len(examples), goals[name])
        in_scope = np.ones(len(examples), bool)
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
        baseline = baseline_of(held_out, certificate, None)
        questions[name] = Fitted(Content.of(question), len(labels), fitted.map, threshold, baseline)
        lines = [
            f"{name}: {METHODS[fitted.map.method]} ({len(labels):,} rows)",
            *_gains(fitted, logits, labels, runner.temperatures[name]),
            *_unseen(option_names(question), labels, fitted),
            *(describe(certificate, option_names(question), labels) if certificate else ()),
            *_scope_warning(threshold),
        ]
        paragraphs.append("\n  ".join(lines))
    calibration = Calibration(
        VERSION, run.identity.model, runner.base_fingerprint, questions, fields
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


def _scope_warning(threshold: Threshold | None) -> Iterator[str]:
    if threshold and threshold.accepted >= NEARLY_ALL * threshold.rows:
        yield (
            "Warning: this threshold accepts nearly every answer, so it will also accept states "
            "that are unlike these rows, for which the guarantee does not hold. Add an option "
            "such as `other`, or use `systemone train`, which does not accept such states."
        )
