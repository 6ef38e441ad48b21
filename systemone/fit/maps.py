"""Fits maps from the simplest to the richest, and keeps a richer one only where it pays."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from msgspec import Struct
from scipy.optimize import minimize
from sklearn.model_selection import KFold, StratifiedKFold
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from systemone.heads.maps import (
    Floats,
    Labels,
    Map,
    Method,
    Transform,
    centre,
    keep_ruled_out,
    log_softmax,
)
from systemone.protocol.schema import MAX_OPTIONS

FOLDS = 5
MIN_ROWS = 2 * FOLDS
# The precisions of Gaussian priors on the coefficients, so they count for less as rows are added.
SCALE_PRIOR = 0.1
BIAS_PRIOR = 0.25
MATRIX_PRIORS = (30.0, 10.0, 3.0, 1.0, 0.3)
# Directions with less than this share of the mean variance are mostly rounding noise.
VARIANCE_FLOOR = 1e-3
# For a classifier.
MAX_OPTIONS_FOR_MATRIX = 16
TEMPERATURES = (0.02, 1000.0)

threads = ThreadpoolController()


class FittedMap(Struct):
    map: Map
    # Each row's log-probabilities, from a map that was fitted without that row.
    held_out: Floats


def fit(
    logits: Floats, labels: Labels, temperature: float = 1.0, *, matrix: bool = True
) -> FittedMap:
    """`temperature` is the model's own, which stays where nothing does better."""
    x, rows = centre(logits), np.arange(len(labels))
    raw = Map("raw", temperature)
    best = FittedMap(raw, log_softmax(Transform(raw)(x)))
    chosen = None
    for held_out, fitter in _candidates(x, labels, matrix):
        gain = (held_out - best.held_out)[rows, labels]
        # A gain within one standard error could be luck.
        if gain.mean() > gain.std(ddof=1) / np.sqrt(len(gain)) + 1e-9:
            best.held_out, chosen = held_out, fitter
    if chosen is not None:
        best.map = chosen(x, labels)
    # A certificate must be of the probabilities that are served.
    best.held_out = log_softmax(keep_ruled_out(best.held_out, logits))
    return best


def folds(labels: Labels) -> list[tuple[Labels, Labels]]:
    """The rows to fit on and to predict. Every fold has its share of each label."""
    kind = StratifiedKFold if np.bincount(labels).max() >= FOLDS else KFold
    with warnings.catch_warnings(action="ignore"):  # about labels with fewer rows than folds
        return list(kind(FOLDS, shuffle=True, random_state=0).split(labels, labels))


Fitter = Callable[[Floats, Labels], Map]
# A fitter, after the held-out log-probabilities of its maps.
Trial = tuple[Floats, Fitter]


def _candidates(x: Floats, labels: Labels, matrix: bool) -> Iterator[Trial]:
    for fitter in (partial(_regress, method="temperature"), partial(_regress, method="bias")):
        yield _cross_validate(fitter, x, labels), fitter
    # With two options a matrix is a temperature, and with a shortlist's thousands it is too large.
    if matrix and 2 < x.shape[1] <= MAX_OPTIONS:
        trials = (_try_matrix(x, labels, prior) for prior in MATRIX_PRIORS)
        yield max(trials, key=lambda trial: trial[0][np.arange(len(labels)), labels].sum())


def _try_matrix(x: Floats, labels: Labels, prior: float) -> Trial:
    """A strong prior ranks the options well but leaves them too even, so a temperature follows."""
    fitter = partial(_regress, method="matrix", prior=prior)
    held_out = _cross_validate(fitter, x, labels)
    temperature = _regress(centre(held_out), labels, method="temperature").temperature
    return log_softmax(held_out / temperature), lambda *rows: _divide(fitter(*rows), temperature)


def _divide(matrix: Map, temperature: float) -> Map:
    bias, weights = (np.array(part) / temperature for part in (matrix.bias, matrix.weights))
    return Map(matrix.method, matrix.temperature * temperature, bias.tolist(), weights.tolist())


def _cross_validate(fitter: Fitter, x: Floats, labels: Labels) -> Floats:
    held_out = np.empty_like(x)
    for train, test in folds(labels):
        fitted = fitter(x[train], labels[train])
        held_out[test] = log_softmax(Transform(fitted)(x[test]))
    return held_out


def _regress(x: Floats, labels: Labels, *, method: Method, prior: float = 0.0) -> Map:
    """Multinomial regression: a shared scale, then a bias, then a weight on every logit."""
    rows, options = x.shape
    # Taking out the mean lets a bias undo any leaning to a position without being held back.
    mean = np.zeros(options) if method == "temperature" else x.mean(axis=0)
    deviations = x - mean
    whitening = _whitening(deviations) if method == "matrix" else np.empty((options, 0))
    constant = np.ones((rows, 0 if method == "temperature" else 1))
    features = np.hstack([constant, deviations @ whitening])
    priors = np.array([BIAS_PRIOR] * constant.shape[1] + [prior] * whitening.shape[1])[:, None]
    truth = np.eye(options)[labels]

    def loss(parameters: Floats) -> tuple[float, Floats]:
        scale, weights = parameters[0], parameters[1:].reshape(-1, options)
        logprobs = log_softmax(scale * deviations + features @ weights)
        residuals = np.exp(logprobs) - truth
        penalty = SCALE_PRIOR * (scale - 1) ** 2 + (priors * weights**2).sum()
        gradient = np.append(
            (residuals * deviations).sum() + SCALE_PRIOR * (scale - 1),
            features.T @ residuals + priors * weights,
        )
        return (penalty / 2 - (logprobs * truth).sum()) / rows, gradient / rows

    start = np.append(1.0, np.zeros(features.shape[1] * options))
    # The matrices are small: on a busy machine, threads would spend their time waiting.
    with threads.limit(limits=1, user_api="blas"):
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x
    scale, weights = float(found[0]), found[1:].reshape(-1, options)
    temperature = 1 / float(np.clip(scale, 1 / TEMPERATURES[1], 1 / TEMPERATURES[0]))
    if method == "temperature":
        return Map(method, temperature)
    if method == "bias":
        if scale * temperature < 1 - 1e-9:  # the logits say nothing, or the opposite
            weights = np.log(truth.sum(axis=0, keepdims=True) + 0.5)
        return Map(method, temperature, (weights[0] - mean / temperature).tolist())
    matrix = (whitening @ weights[1:]).T + (scale - 1 / temperature) * np.eye(options)
    bias = weights[0] - mean / temperature - matrix @ mean
    return Map(method, temperature, bias.tolist(), matrix.tolist())


def _whitening(deviations: Floats) -> Floats:
    """Labels' logits move together, and what tells options apart is in the smaller directions."""
    variances, directions = np.linalg.eigh(deviations.T @ deviations / len(deviations))
    floor = VARIANCE_FLOOR * variances.mean() + 1e-8
    whitening: Floats = directions / np.sqrt(np.maximum(variances, 0) + floor)
    return whitening
