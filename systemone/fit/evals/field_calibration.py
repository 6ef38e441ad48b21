"""Fits one field to its labelled answers, and describes the fit."""

from collections.abc import Iterator, Sequence

import numpy as np

from systemone.fit.evals.certificates import describe_certificate
from systemone.fit.evals.field_labels import canonical_value
from systemone.fit.evals.predictions import Example
from systemone.heads.base import Threshold
from systemone.heads.calibration.field_fitting import Flags, fit_field
from systemone.heads.calibration.fields import (
    features,
    field_content,
    probability_right,
    word_features,
)
from systemone.heads.calibration.stored import FittedField
from systemone.heads.certification import Evidence, certify
from systemone.protocol.fields import Field, ListField

# With fewer values than this, a share of them means little.
MIN_VALUES = 10


def calibrate_field(
    name: str,
    field: Field,
    locale: str | None,
    examples: Sequence[Example],
    max_error: float | None,
    max_lost: float,
) -> tuple[FittedField, list[str]]:
    """A list has no `p_null`. Its `confidence` becomes the probability that all of it is right."""
    answers, is_list = [example.answer for example in examples], isinstance(field, ListField)
    guesses = [it.value if is_list else it.guess for it in answers]
    absent = np.array([example.label is None and not is_list for example in examples])
    right = np.array(
        [canonical_value(field, it) == ex.label for it, ex in zip(guesses, examples, strict=True)]
    )
    x, words = np.array([features(it) for it in answers]), [word_features(it) for it in answers]
    fit = fit_field(x, words, absent, right, max_lost)

    # From here on, the answers that the head would give, had it been fitted without each row.
    no_guess = np.array([guess is None for guess in guesses])
    p_null = np.zeros(len(answers)) if is_list else np.where(no_guess, 1.0, fit.held_out_null)
    null_threshold = getattr(field, "null_threshold", None) or fit.null_threshold
    is_null = no_guess | (p_null > null_threshold)
    wrong = np.where(is_null, ~absent, absent | ~right)
    rows = zip(p_null, fit.held_out_confidence, is_null, strict=True)
    top = np.array([probability_right(p, sure, is_null=null) for p, sure, null in rows])

    certificate = certify(Evidence(top[:, None], wrong[:, None]), max_error) if max_error else None
    threshold = certificate if isinstance(certificate, Threshold) else None
    content = field_content(name, field, locale)
    fitted = FittedField(
        content, len(answers), fit.p_null, fit.confidence, null_threshold, threshold
    )
    if is_list:
        lines = [f"{name}: confidence ({len(answers):,} rows, {right.mean():.0%} exactly right)"]
    else:
        raw_null = np.array([it.value is None for it in answers])
        lines = [
            f"{name}: p_null and confidence ({len(answers):,} rows, {(~absent).sum():,} with a "
            f"value); null above {null_threshold:.3f}",
            *_gains(absent, right, raw_null, is_null),
        ]
    lines += describe_certificate(certificate) if certificate else ()
    if threshold and not is_list:
        values = (top >= threshold.probability) & ~is_null
        lines.append(
            f"Of the accepted answers, {values.sum():,} were values and not nulls, and "
            f"{(values & wrong).sum():,} of those were wrong."
        )
    return fitted, lines


def _gains(absent: Flags, right: Flags, raw_null: Flags, fitted_null: Flags) -> Iterator[str]:
    def shares(is_null: Flags) -> list[str]:
        outcomes = [
            np.where(is_null, absent, right & ~absent),
            is_null[absent],
            is_null[~absent],
        ]
        return [f"{it.mean():.3f}" if len(it) else "none" for it in outcomes]

    yield f"{'':<12}{'raw':>7}  cross-validated"
    names = ("accuracy", "null_recall", "values_lost")
    for name, before, after in zip(names, shares(raw_null), shares(fitted_null), strict=True):
        yield f"{name:<12}{before:>7}  {after}"
    if (~absent).sum() < MIN_VALUES:
        yield f"Warning: under {MIN_VALUES} rows have a value, so many may be lost. Label more."
