"""A calibration file: a map for each question or field, tied to one model's base fingerprint."""

import hashlib
from pathlib import Path
from typing import Any, Final, Literal

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Struct, structs

from systemone.config.versioned import fingerprint, read_versioned
from systemone.heads.base import Baseline, Content, CutOff, Head, Threshold
from systemone.heads.field_calibration import FieldHead, FittedField
from systemone.heads.maps import Map, Transform
from systemone.heads.scope import Scope
from systemone.protocol.errors import SetupError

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
    # New in version 3. The scope is of the questions and then the fields, if any is certified.
    scope: Scope | None = None
    # The model that was asked, if it delegated the rows to `model`.
    principal: str | None = None
    checksum: str | None = None

    @property
    def may_be_outdated(self) -> bool:
        """Its model may compute other logits now, under the same name and settings."""
        return self.version < 3 and self.compatibility_level == 1


def read_calibration(path: str | Path) -> Calibration:
    noun, maker = "a calibration", "systemone calibrate"
    file = read_versioned(path, Calibration, VERSION, noun, maker, dec_hook=_decode_array)
    if (file.checksum or file.version >= 3) and file.checksum != _checksum(file):
        raise SetupError(f"{path}: is damaged or was edited (its checksum differs); copy it again")
    return file


def encode_calibration(calibration: Calibration) -> bytes:
    if calibration.version >= 3:
        # The checksum is of what a reader gets, such as 0.0 where the fit has 0.
        json = _encode(calibration)
        calibration = msgspec.json.decode(json, type=Calibration, dec_hook=_decode_array)
        calibration = structs.replace(calibration, checksum=_checksum(calibration))
    return msgspec.json.format(_encode(calibration), indent=1) + b"\n"


def _checksum(calibration: Calibration) -> str:
    """Of the content, so that other line endings or indentation do no harm."""
    return hashlib.sha256(_encode(structs.replace(calibration, checksum=None))).hexdigest()


def _encode(calibration: Calibration) -> bytes:
    return msgspec.json.encode(calibration, enc_hook=lambda it: safetensors.numpy.save({"": it}))


def _decode_array(_: type, text: Any) -> np.ndarray:
    try:
        return safetensors.numpy.load(msgspec.convert(text, bytes))[""]
    except (KeyError, safetensors.SafetensorError) as error:
        raise ValueError("an array is damaged") from error


def calibration_heads(path: str | Path) -> list[Head]:
    file = read_calibration(path)

    numbers = {id: number for number, id in enumerate([*file.questions, *file.fields])}
    scoped = [file.checksum] * bool(file.scope)

    def shared(id: str, fitted: Fitted | FittedField) -> dict[str, Any]:
        return {
            "id": id,
            "kind": "calibration",
            "path": str(path),
            "model": file.model,
            "principal": file.principal,
            "content": fitted.content,
            "rows": fitted.rows,
            "digest": fingerprint(file.base_fingerprint, fitted, *scoped),
            "fingerprint": fingerprint(fitted, *scoped),
            "scope": file.scope,
            "number": numbers[id],
            "base_fingerprint": file.base_fingerprint,
            "threshold": fitted.threshold,
            # Until its model has loaded with the same fingerprint.
            "outdated": file.may_be_outdated,
            "predates_rewriting": file.version < 3,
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
