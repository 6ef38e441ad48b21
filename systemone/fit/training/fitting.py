"""Fits every question's weights and map on embedded examples."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from systemone.engines.base import Vectors
from systemone.fit.maps import FittedMap, fit
from systemone.fit.training import ridge
from systemone.fit.training.examples import NO_LABEL
from systemone.heads.maps import Labels
from systemone.heads.predictors import score_logits

# The share of states like the training rows that are taken to be out of scope.
OUT_OF_SCOPE = 0.025
# With more options, the regression has already learnt what a matrix over its logits could.
MAX_OPTIONS_FOR_MATRIX = 16
CHUNK_ROWS = 1_024


class Target(Struct):
    """What is known of one question."""

    options: int
    # For each example, an option's index or NO_LABEL.
    labels: Labels
    # The embedded text of each option, which counts as one more row of it. Empty for a noul.
    option_vectors: Vectors


class FittedWeights(Struct):
    mean: Vectors
    # The examples, then every question's options.
    centres: Vectors
    weights: Vectors
    min_similarity: float
    # For each example, judged by the other examples alone.
    in_scope: NDArray[np.bool_]
    # By question, over its labelled examples.
    maps: dict[str, FittedMap]


def fit_weights(embeddings: Vectors, targets: Mapping[str, Target]) -> FittedWeights:
    mean = embeddings.mean(axis=0)
    centres = np.vstack([embeddings, *(target.option_vectors for target in targets.values())])
    # Questions with the same rows, such as many nouls, share one factorisation.
    groups: defaultdict[bytes, list[str]] = defaultdict(list)
    start = len(embeddings)
    for id, target in targets.items():
        options = start + np.arange(len(target.option_vectors))
        groups[np.append(np.flatnonzero(target.labels != NO_LABEL), options).tobytes()].append(id)
        start += len(options)

    weights = {id: np.zeros((len(centres), it.options), np.float32) for id, it in targets.items()}
    maps = {}
    for key, ids in groups.items():
        rows = np.frombuffer(key, np.intp)
        solution = ridge.solve(
            centres[rows], mean, np.hstack([_one_hot(targets[id]) for id in ids])
        )
        end = 0
        for id in ids:
            target = targets[id]
            columns = slice(end, end := end + target.options)
            weights[id][rows] = solution.weights[:, columns]
            labels = target.labels[target.labels != NO_LABEL]
            logits = score_logits(solution.held_out[: len(labels), columns]).astype(np.float64)
            maps[id] = fit(logits, labels, matrix=target.options <= MAX_OPTIONS_FOR_MATRIX)

    nearest = _nearest_other(embeddings)
    rank = max(0, math.floor(OUT_OF_SCOPE * (len(nearest) + 1)) - 1)
    cut = float(np.sort(nearest)[rank])
    return FittedWeights(mean, centres, np.hstack([*weights.values()]), cut, nearest >= cut, maps)


def _one_hot(target: Target) -> Vectors:
    """Centred, so that a state far from every row scores all options alike."""
    labels = np.append(
        target.labels[target.labels != NO_LABEL], np.arange(len(target.option_vectors))
    )
    one_hot: Vectors = np.eye(target.options, dtype=np.float32)[labels] - 1 / target.options
    return one_hot


def _nearest_other(embeddings: Vectors) -> Vectors:
    """Each row's cosine with the most similar other row."""
    nearest = []
    for start in range(0, len(embeddings), CHUNK_ROWS):
        cosines = embeddings[start : start + CHUNK_ROWS] @ embeddings.T
        np.fill_diagonal(cosines[:, start:], -1)
        nearest.append(cosines.max(axis=1))
    return np.concatenate(nearest)
