"""A calibration file: a map for each question or field, tied to one model's base fingerprint."""

from pathlib import Path
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct

from systemone.config.versioned import fingerprint, read_versioned
from systemone.heads.base import Baseline, Content, CutOff, Head, Threshold
from systemone.heads.field_calibration import FieldHead, FittedField
from systemone.heads.maps import Map, Transform

VERSION: Final = 3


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


def calibration_heads(path: str | Path) -> list[Head]:
    file = read_calibration(path)

    def shared(id: str, fitted: Fitted | FittedField) -> dict[str, Any]:
        return {
            "id": id,
            "kind": "calibration",
            "path": str(path),
            "model": file.model,
            "content": fitted.content,
            "rows": fitted.rows,
            "digest": fingerprint(file.base_fingerprint, fitted),
            "fingerprint": fingerprint(fitted),
            "base_fingerprint": file.base_fingerprint,
            "threshold": fitted.threshold,
            # Until its model has loaded with the same fingerprint.
            "outdated": file.may_be_outdated,
        }

    questions = [
        Head(
            **shared(id, it),
            transform=Transform(it.map).of_one,
            baseline=it.baseline,
            cut_off=it.cut_off,
        )
        for id, it in file.questions.items()
    ]
    return questions + [FieldHead(**shared(id, it), fitted=it) for id, it in file.fields.items()]
