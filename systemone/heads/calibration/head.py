"""The heads of a calibration file."""

from pathlib import Path
from typing import Any

from systemone.config.versioned import fingerprint
from systemone.heads.base import Head
from systemone.heads.calibration.fields import FieldHead
from systemone.heads.calibration.maps import Transform
from systemone.heads.calibration.stored import Fitted, FittedField, read_calibration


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
