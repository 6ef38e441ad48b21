"""The fitted models that a classifier adds up. Each scores every option of every question.

They are plain arrays, so that a server needs neither a learner's library nor its file format.
"""

import functools
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from systemone.engines.base import Vectors
from systemone.heads import features
from systemone.heads.maps import Floats, Labels
from systemone.heads.scope import Scope
from systemone.heads.states import Modality, Reading

# How fast similarity falls with the angle between two vectors.
SHARPNESS = 2.0
MAX_GAIN = 12
MAX_DEPTH = 8


class Kernel:
    """An exponential kernel on the angle between two embeddings, as seen from their mean.

    The texts of one domain all point in much the same direction; taking out the mean spreads them.
    """

    def __init__(self, centres: Vectors, mean: Vectors) -> None:
        self._mean = mean
        self._offsets = (centres - mean) @ mean
        self._lengths = _lengths(centres - mean)

    def __call__(self, embeddings: Vectors, cosines: Vectors) -> Vectors:
        """Overwrites `cosines`, those with the centres, which in training is the largest array."""
        cosines -= self._offsets
        cosines -= (embeddings @ self._mean)[:, None]
        cosines *= SHARPNESS / self._lengths
        cosines /= _lengths(embeddings - self._mean)[:, None]
        cosines -= SHARPNESS
        values: Vectors = np.exp(cosines, out=cosines)
        return values


def score_logits(scores: Vectors, gains: Vectors | float) -> Vectors:
    """Among many options, a regression's scores are close to probabilities, and a high gain makes
    their logits close to logarithms. Among few, the scores are close to logits as they are."""
    logits: Vectors = 2 * np.arcsinh(gains * scores)
    return logits


def _lengths(vectors: Vectors) -> Vectors:
    lengths: Vectors = np.maximum(np.linalg.norm(vectors, axis=1), 1e-3)
    return lengths


class PredictorInput(Struct, dict=True):
    """A state, with what several predictors compute from it."""

    scope: Scope
    reading: Reading
    cosines: dict[Modality, Vectors]

    @functools.cached_property
    def columns(self) -> dict[int, float]:
        return features.columns(self.scope.schema, self.reading)


class KernelRidge(Struct, frozen=True, tag="kernel", dict=True):
    """Its centres are the vectors that the scope keeps."""

    modality: Modality
    mean: np.ndarray
    weights: np.ndarray
    gains: np.ndarray

    def scores(self, query: PredictorInput) -> Vectors:
        centres = query.scope.neighbours[self.modality].vectors
        if "kernel" not in self.__dict__:
            self.__dict__["kernel"] = Kernel(centres, self.mean)
        embedding = query.reading.embeddings.get(self.modality)
        vector = (embedding.vector if embedding else np.zeros_like(self.mean))[None]
        cosines = query.cosines[self.modality].copy() if embedding else vector @ centres.T
        return score_logits(
            (self.__dict__["kernel"](vector, cosines) @ self.weights)[0], self.gains
        )


class Vectoriser(Struct, frozen=True):
    """TF-IDF of the known terms, and then the columns on a common scale."""

    # Sorted.
    terms: np.ndarray
    idf: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def __call__(
        self, terms: NDArray[np.uint32], columns: dict[int, float]
    ) -> tuple[Labels, Floats]:
        """A sparse vector's indices and values."""
        found, counts = np.unique(terms, return_counts=True)
        places = np.searchsorted(self.terms, found)
        known = places < len(self.terms)
        known[known] = self.terms[places[known]] == found[known]
        places, blocks = places[known], found[known] >> 30
        weights = (1 + np.log(counts[known])) * self.idf[places]
        weights /= np.sqrt(2 * np.bincount(blocks, weights**2)[blocks])
        if not columns:
            return places, weights
        indices = np.fromiter(columns, np.intp)
        scaled = (np.fromiter(columns.values(), float) - self.mean[indices]) / self.scale[indices]
        scaled = np.where(np.isnan(scaled), 0, scaled.clip(-1, 1))
        return np.append(places, len(self.terms) + indices), np.append(weights, scaled)


class Linear(Struct, frozen=True, tag="linear"):
    vectoriser: Vectoriser
    weights: np.ndarray
    bias: np.ndarray

    def scores(self, query: PredictorInput) -> Floats:
        indices, values = self.vectoriser(
            features.terms(query.scope.schema, query.reading), query.columns
        )
        scores: Floats = values.astype(np.float32) @ self.weights[indices] + self.bias
        return scores


class Trees(Struct, frozen=True, tag="trees"):
    """The nodes of all trees, which are walked together. A leaf is its own child."""

    columns: int
    options: int
    # For each tree: its first node, and the option whose score it adds to.
    roots: np.ndarray
    outputs: np.ndarray
    # For each node. `children` has three: for a value up to the threshold, above it, and missing.
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray

    def scores(self, query: PredictorInput) -> Floats:
        row, nodes = np.zeros(self.columns), self.roots
        row[[*query.columns]] = [*query.columns.values()]
        for _ in range(MAX_DEPTH):
            values = row[self.column[nodes]]
            nodes = self.children[nodes, (values > self.threshold[nodes]) + 2 * np.isnan(values)]
        return np.bincount(self.outputs, self.value[nodes], self.options).astype(float)


Predictor: TypeAlias = KernelRidge | Linear | Trees
