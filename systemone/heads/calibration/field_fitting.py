"""Fits a field's `p_null` and `confidence`: two logistic regressions on the raw answer."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array, dok_array, hstack
from scipy.special import expit

from systemone.heads.calibration.fields import CONFIDENCE_LOGIT, NULL_LOGIT, Words
from systemone.heads.calibration.fitting import FOLDS, threads
from systemone.heads.calibration.maps import Floats
from systemone.heads.calibration.stored import Logistic
from systemone.protocol.fields import NULL_THRESHOLD

# The precisions of Gaussian priors. They are centred on the raw probability, which therefore
# stays where the labels say little.
WEIGHT_PRIOR = 1.0
BIAS_PRIOR = 0.1
# Only the most frequent words get a weight, which bounds the size of the file.
MAX_WORDS = 2_000

Flags = NDArray[np.bool_]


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
    # Stratified, so that every fold has its share of the few rows with a value.
    order = np.lexsort((np.random.default_rng(0).random(len(x)), y, usable))
    folds, held_out = np.argsort(order) % FOLDS, np.zeros(len(x))
    for fold in range(FOLDS):
        train, test = usable & (folds != fold), folds == fold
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
