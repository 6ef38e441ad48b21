"""Fits a field's `p_null` and `confidence`: two logistic regressions on the raw answer."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct, structs
from scipy.optimize import minimize
from scipy.sparse import csr_array, dok_array, hstack
from scipy.special import expit

from systemone.fit.certificates import describe
from systemone.fit.evals.field_labels import canonical_value
from systemone.fit.evals.predictions import Example
from systemone.fit.maps import folds, threads
from systemone.heads.base import Threshold
from systemone.heads.certification import NO_OPTION, Evidence, Goals, Shortfall, certify
from systemone.heads.field_calibration import (
    CONFIDENCE_LOGIT,
    NULL,
    NULL_LOGIT,
    VALUE,
    FittedField,
    Logistic,
    Words,
    as_options,
    features,
    field_content,
    word_features,
)
from systemone.heads.maps import Flags, Floats
from systemone.protocol.fields import NULL_THRESHOLD, Field, ListField

# With fewer values than this, a share of them means little.
MIN_VALUES = 10
# The precisions of Gaussian priors. They are centred on the raw probability, which therefore
# stays where the labels say little.
WEIGHT_PRIOR = 1.0
BIAS_PRIOR = 0.1
# Only the most frequent words get a weight, which bounds the size of the file.
MAX_WORDS = 2_000
# As a threshold.
UNREACHABLE = 2.0


def calibrate_field(
    name: str,
    field: Field,
    locale: str | None,
    examples: Sequence[Example],
    goals: Goals,
    in_scope: Flags,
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
    options = np.array([as_options(p, sure, is_null=null) for p, sure, null in rows])
    labels = np.select([wrong & ~is_null, absent], [NO_OPTION, NULL], VALUE)
    certificate = _certify(Evidence([options], labels, in_scope), goals) if goals else None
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
    lines += describe(certificate, ["a value", "null"], labels) if certificate else ()
    if threshold and not is_list:
        values = _accepted_values(Evidence([options], labels, in_scope), threshold)
        lines.append(
            f"Of the accepted answers, {values.sum():,} were values and not nulls, and "
            f"{(values & wrong).sum():,} of those were wrong."
        )
    return fitted, lines


def _certify(evidence: Evidence, goals: Goals) -> Threshold | Shortfall:
    """Right nulls must not make up for wrong values. Where they would, values must pass alone."""
    assert goals.max_error is not None
    if not isinstance(found := certify(evidence, goals), Threshold):
        return found
    wrong = evidence.labels[_accepted_values(evidence, found)] != VALUE
    if wrong.sum() <= goals.max_error * len(wrong):
        return found
    found = certify(evidence, structs.replace(goals, min_precision={VALUE: 1 - goals.max_error}))
    if isinstance(found, Threshold):
        return structs.replace(found, bounds=[])
    is_null = evidence.stages[0].argmax(axis=1) == NULL
    found = certify(structs.replace(evidence, in_scope=evidence.in_scope & is_null), goals)
    if isinstance(found, Threshold):
        return structs.replace(found, raised=[*found.raised, (VALUE, UNREACHABLE)])
    return found


def _accepted_values(evidence: Evidence, threshold: Threshold) -> Flags:
    accepted = [it[VALUE] > 0 and threshold.accepts(it) for it in evidence.stages[0].tolist()]
    values: Flags = evidence.in_scope & accepted
    return values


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


class FieldFit(Struct):
    p_null: Logistic
    confidence: Logistic
    null_threshold: float
    # Each row's probabilities, from regressions that were fitted without that row.
    held_out_null: Floats
    held_out_confidence: Floats


def fit_field(
    x: Floats, words: Sequence[Words], absent: Flags, right: Flags, max_lost: float
) -> FieldFit:
    """`right` is whether the guess equals the label. It counts only where a value is present."""
    every_row, no_words = np.ones(len(x), bool), [Words()] * len(x)
    p_null, held_out_null = _cross_validated(x, words, absent, every_row, NULL_LOGIT)
    confidence, held_out_confidence = _cross_validated(
        x, no_words, right, ~absent, CONFIDENCE_LOGIT
    )
    threshold = _null_threshold(held_out_null[~absent], max_lost)
    return FieldFit(p_null, confidence, threshold, held_out_null, held_out_confidence)


def _null_threshold(p_null_of_present: Floats, max_lost: float) -> float:
    """A half, or more where a half would null over `max_lost` of the values that are present.

    For a rare field a half does, since the odds of null are high in most rows. The rank is that
    of split conformal prediction, so the bound holds on average for new rows.
    """
    count = len(p_null_of_present)
    rank = min(count, math.ceil((count + 1) * (1 - max_lost)))
    return max([NULL_THRESHOLD, *np.sort(p_null_of_present)[:rank].tolist()])


def _cross_validated(
    x: Floats, words: Sequence[Words], y: Flags, usable: Flags, raw: int
) -> tuple[Logistic, Floats]:
    """`raw` is the column with the logit of the raw probability."""
    vocabulary, word_columns = _word_matrix(words)
    mean, offsets = x[usable].sum(axis=0) / max(usable.sum(), 1), x[:, raw]
    design = hstack([csr_array(x - mean), word_columns, np.ones((len(x), 1))], format="csr")
    held_out = np.zeros(len(x))
    for others, test in folds(2 * usable + y):
        train = others[usable[others]]
        change = _regress(design[train], offsets[train], y[train])
        held_out[test] = expit(offsets[test] + design[test] @ change)

    change = _regress(design[usable], offsets[usable], y[usable])
    of_features, of_words = np.split(change[:-1], [x.shape[1]])
    weights, bias = of_features + np.eye(x.shape[1])[raw], float(change[-1] - mean @ of_features)
    by_word = dict(zip(vocabulary, of_words.tolist(), strict=True))
    return Logistic(weights.tolist(), bias, by_word), held_out


def _word_matrix(words: Sequence[Words]) -> tuple[list[str], csr_array]:
    frequent = Counter(word for row in words for word in row).most_common(MAX_WORDS)
    columns = {word: column for column, (word, _) in enumerate(frequent)}
    matrix = dok_array((len(words), len(columns)))
    for row, values in enumerate(words):
        for word in values.keys() & columns.keys():
            matrix[row, columns[word]] = values[word]
    return list(columns), matrix.tocsr()


def _regress(design: csr_array, offsets: Floats, y: Flags) -> Floats:
    """The coefficients that correct the raw logits, `offsets`. The last is the bias."""
    priors = np.array([WEIGHT_PRIOR] * (design.shape[1] - 1) + [BIAS_PRIOR])

    def loss(change: Floats) -> tuple[float, Floats]:
        logits = offsets + design @ change
        value = (np.logaddexp(0, logits) - y * logits).sum() + priors @ change**2 / 2
        return value, design.T @ (expit(logits) - y) + priors * change

    with threads.limit(limits=1, user_api="blas"):
        return np.asarray(minimize(loss, np.zeros(len(priors)), jac=True, method="L-BFGS-B").x)
