"""A calibration file: a map for each question or field, tied to one model's base fingerprint."""

from pathlib import Path
from typing import Annotated, Final, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from systemone.config.versioned import read_versioned
from systemone.heads.base import Baseline, Content, CutOff, Threshold
from systemone.protocol.schema import Probability

VERSION: Final = 3
# How many numbers a field's calibration reads from a raw answer.
FEATURES = 7

Method: TypeAlias = Literal["raw", "temperature", "bias", "matrix"]
# Bounded, so that no logit overflows.
Coefficient: TypeAlias = Annotated[float, Meta(ge=-1e9, le=1e9)]


class Map(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Calibrated logits are `x / temperature + bias + weights @ x`, for centred logits `x`."""

    method: Method
    temperature: Annotated[float, Meta(ge=1e-6)]
    bias: list[Coefficient] | None = None
    weights: list[list[Coefficient]] | None = None


class Fitted(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    content: Content
    rows: int
    map: Map
    threshold: Threshold | None = None
    # New in version 2. A classifier keeps its own beside this.
    baseline: Baseline | None = None
    cut_off: CutOff | None = None

    def __post_init__(self) -> None:
        bias, weights = self.map.bias, self.map.weights
        shares = self.baseline.answers if self.baseline else None
        vectors = [
            vector for vector in (bias, weights, shares, *(weights or ())) if vector is not None
        ]
        if any(len(vector) != len(self.content.options) for vector in vectors):
            raise ValueError("the map needs one number for each option")


class Logistic(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A probability's logit is `weights @ x + bias`, for the features `x` of a raw answer."""

    weights: Annotated[list[Coefficient], Meta(min_length=FEATURES, max_length=FEATURES)]
    bias: Coefficient
    # The weights of the answer's `word_features`, which add to the logit.
    words: dict[str, Coefficient] = {}


class FittedField(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    content: Content
    rows: int
    p_null: Logistic
    confidence: Logistic
    null_threshold: Probability
    # On the probability that `value` is right, be it null or not.
    threshold: Threshold | None = None


class Calibration(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    version: Literal[1, 2, 3]
    model: str
    base_fingerprint: str
    # Under the ids that they had when they were fitted, for people to read.
    questions: dict[str, Fitted]
    # New in version 2. Choice and noul fields are under `questions`.
    fields: dict[str, FittedField] = {}
    # Only in version 2: 1 if its logits were computed as for version 1.
    compatibility_level: Literal[1, 2] = 1

    @property
    def may_be_outdated(self) -> bool:
        """Its model may compute other logits now, under the same name and settings."""
        return self.version < 3 and self.compatibility_level == 1


def read_calibration(path: str | Path) -> Calibration:
    return read_versioned(path, Calibration, VERSION, "a calibration", "systemone calibrate")


def encode_calibration(calibration: Calibration) -> bytes:
    return msgspec.json.format(msgspec.json.encode(calibration), indent=1) + b"\n"
