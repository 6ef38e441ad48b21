"""A map from raw logits to calibrated ones, as it is stored and as it is applied."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike, NDArray
from scipy import special

Floats: TypeAlias = NDArray[np.float64]
Labels: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
Method: TypeAlias = Literal["raw", "temperature", "bias", "matrix"]
# Bounded, so that no logit overflows.
Coefficient: TypeAlias = Annotated[float, Meta(ge=-1e9, le=1e9)]

# No label is read as further than this below the likeliest. A reply's `1 - noul` holds no more,
# and a map must see the same logits when it serves as when it was fitted on replies.
DEEPEST_LOGIT = 32.0


class Map(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Calibrated logits are `x / temperature + bias + weights @ x`, for centred logits `x`."""

    method: Method
    temperature: Annotated[float, Meta(ge=1e-6)]
    bias: list[Coefficient] | None = None
    weights: list[list[Coefficient]] | None = None


class Transform:
    """Takes the logits of one answer, or a row of them for each of many."""

    def __init__(self, fitted: Map) -> None:
        self._temperature = fitted.temperature
        self._bias = np.array(fitted.bias or 0.0)
        self._weights = np.array(fitted.weights) if fitted.weights else None

    def __call__(self, logits: ArrayLike) -> Floats:
        centred = centre(logits)
        mapped: Floats = centred / self._temperature + self._bias
        if self._weights is not None:
            mapped += centred @ self._weights.T
        return keep_ruled_out(mapped, logits)

    def of_one(self, logits: Sequence[float]) -> list[float]:
        mapped: list[float] = self(logits).tolist()
        return mapped


def centre(logits: ArrayLike) -> Floats:
    """The same for logits and for the logarithms of their softmax, which a server returns."""
    values = np.asarray(logits, dtype=np.float64)
    values = np.maximum(values - values.max(axis=-1, keepdims=True), -DEEPEST_LOGIT)
    centred: Floats = values - values.mean(axis=-1, keepdims=True)
    return centred


def logits_of(probabilities: ArrayLike) -> Floats:
    with np.errstate(divide="ignore"):
        logs = np.log(probabilities)
    return keep_ruled_out(centre(logs), logs)


def keep_ruled_out(mapped: Floats, logits: ArrayLike) -> Floats:
    """An option that comparisons rule out has the logit -inf, whatever a map would make of it."""
    return np.where(np.isneginf(np.asarray(logits, dtype=np.float64)), -np.inf, mapped)


def log_softmax(logits: Floats) -> Floats:
    return np.asarray(special.log_softmax(logits, axis=-1))
