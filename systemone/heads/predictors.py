"""The arithmetic that training and serving share: similarities to stored vectors, and logits."""

import numpy as np

from systemone.engines.base import Vectors

# How fast similarity falls with the angle between two vectors.
SHARPNESS = 2.0


class Kernel:
    """An exponential kernel on the angle between two embeddings, as seen from their mean.

    The texts of one domain all point in much the same direction; taking out the mean spreads them.
    """

    def __init__(self, centres: Vectors, mean: Vectors) -> None:
        self._centres = centres
        self._mean = mean
        self._offsets = (centres - mean) @ mean
        self._lengths = _lengths(centres - mean)

    def cosines(self, embeddings: Vectors) -> Vectors:
        return embeddings @ self._centres.T

    def features(self, embeddings: Vectors, cosines: Vectors) -> Vectors:
        """Overwrites `cosines`, which in training is the largest array there is."""
        cosines -= self._offsets
        cosines -= (embeddings @ self._mean)[:, None]
        cosines *= SHARPNESS / self._lengths
        cosines /= _lengths(embeddings - self._mean)[:, None]
        cosines -= SHARPNESS
        features: Vectors = np.exp(cosines, out=cosines)
        return features


def score_logits(scores: Vectors) -> Vectors:
    """A regression's scores are close to probabilities, so their logits are close to logarithms."""
    logits: Vectors = 2 * np.arcsinh(12 * scores)
    return logits


def _lengths(vectors: Vectors) -> Vectors:
    lengths: Vectors = np.maximum(np.linalg.norm(vectors, axis=1), 1e-3)
    return lengths
