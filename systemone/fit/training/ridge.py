"""Kernel ridge regression, with its exact leave-one-out predictions.

Leaving a row out has a closed form. So one fit scores every row with a model that was trained on
all the other rows, and no label has to be set aside for calibration or for the certificate.
"""

import numpy as np
from msgspec import Struct
from scipy import linalg

from systemone.engines.base import Vectors
from systemone.heads.predictors import Kernel

RIDGE = 0.1


class Solution(Struct):
    # Both have a row for each embedding and a column for each target.
    weights: Vectors
    held_out: Vectors


def solve(embeddings: Vectors, mean: Vectors, targets: Vectors) -> Solution:
    kernel = Kernel(embeddings, mean)
    matrix = kernel.features(embeddings, kernel.cosines(embeddings))
    matrix[np.diag_indices_from(matrix)] += RIDGE
    # The transpose is the same matrix in LAPACK's order, so both steps work in place.
    factor = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    inverse, _ = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)
    weights = inverse.T @ (inverse @ targets)
    diagonal = np.einsum("ij,ij->j", inverse, inverse)
    return Solution(weights, targets - weights / diagonal[:, None])
