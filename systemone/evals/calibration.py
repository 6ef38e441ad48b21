"""Makes a calibration from a labelled run, and a text summary of the fit."""

from collections.abc import Iterator, Mapping

import numpy as np

from systemone.config.settings import COMPATIBILITY_LEVEL
from systemone.evals.labels import option_names
from systemone.evals.metrics import compute_metrics, question_outcomes
from systemone.evals.predictions import EvalRun
from systemone.evals.runners import RawRunner
from systemone.heads.base import Content
from systemone.heads.calibration import stored
from systemone.heads.calibration.fitting import FEWEST_ROWS, Fit, fit
from systemone.heads.calibration.maps import Floats, Labels, log_softmax, logits_of
from systemone.heads.certification import Shortfall, fewest_rows, fit_and_certify
from systemone.protocol.errors import SetupError

METHODS = {
    "raw": "nothing helped, so the raw answers are kept",
    "temperature": "a temperature",
    "bias": "a temperature and a bias for each option",
    "matrix": "a matrix over the options' logits",
}
NAMES_SHOWN = 5


def check_row_counts(counts: Mapping[str, int], max_error: float | None) -> None:
    needed, purpose = FEWEST_ROWS, "a fit"
    if max_error is not None:
        needed = fewest_rows(max_error)
        purpose = f"certifying an error of {max_error:g}, even if every answer is right,"
    for name, count in counts.items():
        if count < needed:
            raise SetupError(
                f"`{name}` has {count:,} labelled rows, and {purpose} needs at least {needed:,}; "
                "label more" + ", or raise --max-error" * (max_error is not None)
            )


def calibrate_run(run: EvalRun, max_error: float | None) -> tuple[stored.Calibration, str]:
    runner = run.runner
    assert isinstance(runner, RawRunner)
    assert runner.served is not None
    check_row_counts({name: len(examples) for name, examples in run.examples.items()}, max_error)
    questions, paragraphs = {}, []
    for name, examples in run.examples.items():
        question = runner.job.template.questions[name]
        logits = logits_of([example.answer for example in examples])
        labels = np.array([example.label for example in examples])
        threshold, verdict = None, []
        if max_error is None:
            fitted = fit(logits, labels, runner.temperature)
        else:
            fitted, outcome = fit_and_certify(logits, labels, max_error, runner.temperature)
            if isinstance(outcome, Shortfall):
                fitted, verdict = fit(logits, labels, runner.temperature), [_failed(outcome)]
            else:
                threshold, verdict = outcome, [_certified(outcome)]
        content = Content.of(question)
        questions[name] = stored.Fitted(content, len(fitted.rows), fitted.map, threshold)
        lines = [
            f"{name}: {METHODS[fitted.map.method]} ({len(fitted.rows):,} rows)",
            *_gains(fitted, logits, labels, runner.temperature),
            *_unseen(option_names(question), labels[fitted.rows], fitted),
            *verdict,
        ]
        paragraphs.append("\n  ".join(lines))
    level = runner.served.compatibility_level or COMPATIBILITY_LEVEL
    calibration = stored.Calibration(
        2, run.identity.model, runner.served.base_fingerprint, questions, level
    )
    return calibration, "\n\n".join(paragraphs)


def _gains(fitted: Fit, logits: Floats, labels: Labels, temperature: float) -> Iterator[str]:
    before, after = (
        compute_metrics(question_outcomes(np.exp(logprobs), labels[fitted.rows], is_scale=False))
        for logprobs in (log_softmax(logits[fitted.rows] / temperature), fitted.held_out)
    )
    yield f"{'':<10}{'raw':>7}  cross-validated"
    for name in ("accuracy", "log_loss", "ece"):
        yield f"{name:<10}{before[name]:>7.3f}  {after[name]:.3f}"


def _unseen(names: list[str], labels: Labels, fitted: Fit) -> Iterator[str]:
    unseen = [f"`{names[index]}`" for index in np.setdiff1d(np.arange(len(names)), labels)]
    if unseen and fitted.map.bias:
        listed = ", ".join(unseen[:NAMES_SHOWN]) + " and more" * (len(unseen) > NAMES_SHOWN)
        yield f"The fit saw no row of {listed}, so it makes that unlikely. Label some."


def _certified(threshold: stored.Threshold) -> str:
    return (
        f"Certified: answers with a probability of {threshold.probability:.3f} or more are wrong "
        f"at most {threshold.max_error * 100:g}% of the time, with {threshold.confidence:.0%} "
        f"confidence.\n  Of {threshold.rows:,} other rows it accepted {threshold.accepted:,} "
        f"({threshold.accepted / threshold.rows:.0%}), and {threshold.wrong:,} were wrong."
    )


def _failed(shortfall: Shortfall) -> str:
    hint = "That is too many for more rows to help; raise --max-error, or use a better model."
    if shortfall.rows_needed:
        hint = f"At that rate about {shortfall.rows_needed:,} labelled rows are needed."
    elif not shortfall.accepted:
        hint = "Label more rows, or raise --max-error."
    return (
        f"No threshold is certified. The most promising one accepted {shortfall.accepted:,} of "
        f"the rows kept for the test, and {shortfall.wrong:,} were wrong.\n  {hint}"
    )
