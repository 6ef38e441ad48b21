"""Makes a calibration from a labelled run, and a text summary of the fit."""

from collections.abc import Iterator, Mapping

import numpy as np

from systemone.fit.evals.certificates import describe_certificate
from systemone.fit.evals.field_calibration import calibrate_field
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import compute_metrics, question_outcomes
from systemone.fit.evals.predictions import EvalRun
from systemone.fit.evals.runners import RawRunner
from systemone.heads.base import Baseline, Content, Threshold
from systemone.heads.calibration import stored
from systemone.heads.calibration.fitting import MIN_ROWS, FittedMap, fit
from systemone.heads.calibration.maps import Floats, Labels, log_softmax, logits_of
from systemone.heads.certification import Evidence, certify, min_rows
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
NAMES_SHOWN = 5
NEARLY_ALL = 0.9
MAX_LOST = 0.1


def check_row_counts(counts: Mapping[str, int], max_error: float | None) -> None:
    needed, purpose = MIN_ROWS, "a fit"
    if max_error is not None:
        needed = min_rows(max_error)
        purpose = f"certifying an error of {max_error:g}, even if every answer is right,"
    for name, count in counts.items():
        if count < needed:
            raise SetupError(
                f"`{name}` has {count:,} labelled rows, and {purpose} needs at least {needed:,}; "
                "label more" + ", or raise --max-error" * (max_error is not None)
            )


def check_fields(template: RequestTemplate) -> None:
    for name, field in template.fields.items():
        if isinstance(field, EstimateField):
            raise SetupError(
                f"{template.path}: `{name}` is an estimate, which has no p_null or confidence to "
                "fit; leave it out here, and add it to the requests"
            )


def calibrate_run(
    run: EvalRun, max_error: float | None, max_lost: float = MAX_LOST
) -> tuple[stored.Calibration, str]:
    runner, template = run.runner, run.runner.job.template
    assert isinstance(runner, RawRunner)
    check_row_counts({name: len(examples) for name, examples in run.examples.items()}, max_error)
    questions, fields, paragraphs = {}, {}, []
    for name, examples in run.examples.items():
        if not isinstance(question := template[name], Question):
            fields[name], lines = calibrate_field(
                name, question, template.locale, examples, max_error, max_lost
            )
            paragraphs.append("\n  ".join(lines))
            continue
        logits = logits_of([example.answer for example in examples])
        labels = np.array([example.label for example in examples])
        fitted, certificate = fit(logits, labels, runner.temperatures[name]), None
        if max_error is not None:
            certificate = certify(Evidence.of([fitted.held_out], labels), max_error)
        threshold = certificate if isinstance(certificate, Threshold) else None
        content, baseline = Content.of(question), _baseline(fitted, threshold)
        questions[name] = stored.Fitted(content, len(labels), fitted.map, threshold, baseline)
        lines = [
            f"{name}: {METHODS[fitted.map.method]} ({len(labels):,} rows)",
            *_gains(fitted, logits, labels, runner.temperatures[name]),
            *_unseen(option_names(question), labels, fitted),
            *(describe_certificate(certificate) if certificate else ()),
            *_scope_warning(threshold),
        ]
        paragraphs.append("\n  ".join(lines))
    calibration = stored.Calibration(
        stored.VERSION, run.identity.model, runner.base_fingerprint, questions, fields
    )
    return calibration, "\n\n".join(paragraphs)


def _baseline(fitted: FittedMap, threshold: Threshold | None) -> Baseline:
    rows, options = fitted.held_out.shape
    answers = np.bincount(fitted.held_out.argmax(axis=1), minlength=options) / rows
    accepted = threshold.accepted / threshold.rows if threshold else None
    return Baseline(answers.tolist(), accepted, None)


def _gains(fitted: FittedMap, logits: Floats, labels: Labels, temperature: float) -> Iterator[str]:
    before, after = (
        compute_metrics(question_outcomes(np.exp(logprobs), labels, is_scale=False))
        for logprobs in (log_softmax(logits / temperature), fitted.held_out)
    )
    yield f"{'':<10}{'raw':>7}  cross-validated"
    for name in ("accuracy", "log_loss", "ece"):
        yield f"{name:<10}{before[name]:>7.3f}  {after[name]:.3f}"


def _unseen(names: list[str], labels: Labels, fitted: FittedMap) -> Iterator[str]:
    unseen = [f"`{names[index]}`" for index in np.setdiff1d(np.arange(len(names)), labels)]
    if unseen and fitted.map.bias:
        listed = ", ".join(unseen[:NAMES_SHOWN]) + " and more" * (len(unseen) > NAMES_SHOWN)
        yield f"The fit saw no row of {listed}, so it makes that unlikely. Label some."


def _scope_warning(threshold: Threshold | None) -> Iterator[str]:
    if threshold and threshold.accepted >= NEARLY_ALL * threshold.rows:
        yield (
            "Warning: this threshold accepts nearly every answer, so it will also accept states "
            "that are unlike these rows, for which the guarantee does not hold. Add an option "
            "such as `other`, or use `systemone train`, which does not accept such states."
        )
