"""The head that applies a calibration's map, and the files that a model's maps come from."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from systemone.config.catalog import Entry, load_catalog
from systemone.config.settings import Settings
from systemone.config.versioned import fingerprint
from systemone.heads.base import Content, Head, Prediction
from systemone.heads.calibration.field_head import FieldHead
from systemone.heads.calibration.maps import Transform
from systemone.heads.calibration.stored import Calibration, Fitted, read_calibration
from systemone.heads.fitted import FittedQuestion
from systemone.heads.logits import softmax
from systemone.protocol.errors import SetupError


class CalibrationHead:
    def __init__(self, fitted: Fitted) -> None:
        self.digest = fingerprint(fitted)
        self._transform = Transform(fitted.map)
        self._threshold = fitted.threshold
        self._cut_off = fitted.cut_off

    def predict(self, outputs: Sequence[float], temperature: float | None = None) -> Prediction:
        probabilities = softmax(self._transform(outputs).tolist(), temperature or 1.0)
        if self._cut_off is not None:
            return Prediction(probabilities, accept=probabilities[0] >= self._cut_off.score)
        if self._threshold is None or temperature is not None:
            return Prediction(probabilities, calibrated=True)
        accept = max(probabilities) >= self._threshold.probability
        return Prediction(probabilities, calibrated=True, accept=accept)


class CalibrationFiles:
    """The entry's own files, then those of the settings that are not for another model."""

    def __init__(self, entry: Entry, settings: Settings) -> None:
        self._entry = entry
        self._others = _other_models(entry, settings)
        paths = (*entry.calibration, *settings.calibration)
        self._files = [(path, read_calibration(path)) for path in paths]

    def heads(self, base_fingerprint: str) -> dict[Content, Head]:
        return calibration_heads(self._matching(base_fingerprint).values())

    def questions(self, base_fingerprint: str) -> list[FittedQuestion]:
        return fitted_questions(self._matching(base_fingerprint), self._entry.name)

    def compatibility_levels(self) -> dict[str, int]:
        return {
            path: calibration.compatibility_level
            for path, calibration in self._files
            if self._is_for_this_model(path, calibration)
        }

    def _matching(self, base_fingerprint: str) -> dict[str, Calibration]:
        matching: dict[str, Calibration] = {}
        for path, calibration in self._files:
            if calibration.base_fingerprint == base_fingerprint:
                matching.pop(path, None)  # a file that is named twice counts at its last place
                matching[path] = calibration
            elif self._is_for_this_model(path, calibration):
                raise mismatch(path, calibration, self._entry.name, base_fingerprint)
        return matching

    def _is_for_this_model(self, path: str, calibration: Calibration) -> bool:
        return path in self._entry.calibration or calibration.model not in self._others


def calibration_heads(calibrations: Iterable[Calibration]) -> dict[Content, Head]:
    """Of two maps for one question, the later wins."""
    return {
        fitted.content: CalibrationHead(fitted) if isinstance(fitted, Fitted) else FieldHead(fitted)
        for calibration in calibrations
        for fitted in calibration.by_id().values()
    }


def fitted_questions(files: Mapping[str, Calibration], model: str) -> list[FittedQuestion]:
    return [
        FittedQuestion(
            id=id,
            kind="calibration",
            file=Path(path).name,
            model=model,
            content=fitted.content,
            rows=fitted.rows,
            threshold=fitted.threshold,
            baseline=fitted.baseline if isinstance(fitted, Fitted) else None,
            cut_off=fitted.cut_off if isinstance(fitted, Fitted) else None,
            digest=fingerprint(calibration.base_fingerprint, fitted),
        )
        for path, calibration in files.items()
        for id, fitted in calibration.by_id().items()
    ]


def mismatch(path: str, calibration: Calibration, model: str, base_fingerprint: str) -> SetupError:
    reason = "another model"
    if calibration.model == model:
        reason = (
            "this model with other weights, precision, engine arguments, prompt format, layout, "
            "orders or compatibility level"
        )
    return SetupError(
        f"{path}: was made for {reason}: {calibration.model} with the base fingerprint "
        f"{calibration.base_fingerprint}, not {model} with {base_fingerprint}; "
        "use the model and the settings that it was made with, or calibrate again"
    )


def _other_models(entry: Entry, settings: Settings) -> set[str]:
    """The models loaded beside this one. Each refuses a file that names it and does not fit."""
    if len(settings.model) < 2:
        return set()
    catalog = load_catalog(settings.catalog)
    return {catalog.find(name).name for name in settings.model} - {entry.name}
