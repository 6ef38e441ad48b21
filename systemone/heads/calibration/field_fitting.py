"""Fits a field's `p_null` and `confidence`: two logistic regressions on the raw answer."""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from systemone.heads.calibration.field_features import CONFIDENCE_LOGIT, NULL_LOGIT
from systemone.heads.calibration.fitting import FOLDS, threads
from systemone.heads.calibration.maps import Floats
from systemone.heads.calibration.stored import Logistic
from systemone.protocol.fields import NULL_THRESHOLD

# The precisions of Gaussian priors. They are centred on the raw probability, which therefore
# stays where the labels say little.
WEIGHT_PRIOR = 1.0
BIAS_PRIOR = 0.1

Flags = NDArray[np.bool_]


class FieldFit(Struct):
    p_null: Logistic
    confidence: Logistic
    null_threshold: float
    # Each row's probabilities, from regressions that were fitted without that row.
    held_out_null: Floats
    held_out_confidence: Floats


def fit_field(x: Floats, absent: Flags, right: Flags, max_lost: float) -> FieldFit:
    """`right` is whether the guess equals the label. It counts only where a value is present."""
    every_row = np.ones(len(x), bool)
    p_null, held_out_null = _cross_validated(x, absent, every_row, NULL_LOGIT)
    confidence, held_out_confidence = _cross_validated(x, right, ~absent, CONFIDENCE_LOGIT)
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


def _cross_validated(x: Floats, y: Flags, usable: Flags, raw: int) -> tuple[Logistic, Floats]:
    # Stratified, so that every fold has its share of the few rows with a value.
    order = np.lexsort((np.random.default_rng(0).random(len(x)), y, usable))
    folds, held_out = np.argsort(order) % FOLDS, np.zeros(len(x))
    for fold in range(FOLDS):
        train, test = usable & (folds != fold), folds == fold
        logistic = _regress(x[train], y[train], raw)
        held_out[test] = expit(x[test] @ logistic.weights + logistic.bias)
    return _regress(x[usable], y[usable], raw), held_out


def _regress(x: Floats, y: Flags, raw: int) -> Logistic:
    """`raw` is the column with the logit of the raw probability."""
    mean = x.sum(axis=0) / max(len(x), 1)
    design = np.column_stack([x - mean, np.ones(len(x))])
    priors = np.array([WEIGHT_PRIOR] * x.shape[1] + [BIAS_PRIOR])

    def loss(change: Floats) -> tuple[float, Floats]:
        logits = x[:, raw] + design @ change
        value = (np.logaddexp(0, logits) - y * logits).sum() + priors @ change**2 / 2
        return value, design.T @ (expit(logits) - y) + priors * change

    with threads.limit(limits=1, user_api="blas"):
        change = minimize(loss, np.zeros(len(priors)), jac=True, method="L-BFGS-B").x
    weights = change[:-1] + np.eye(x.shape[1])[raw]
    return Logistic(weights.tolist(), float(change[-1] - mean @ change[:-1]))
