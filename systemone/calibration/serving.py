"""The calibrations of one loaded model, and the probabilities that they give its answers."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from systemone.answers import softmax
from systemone.calibration.maps import Transform
from systemone.calibration.stored import Calibration, Content, read_calibration
from systemone.catalog import Entry, load_catalog
from systemone.errors import SetupError
from systemone.fingerprint import fingerprint
from systemone.schema import Question
from systemone.settings import Settings


class Verdict(Struct):
    probabilities: list[float]
    calibrated: bool | None = None
    accept: bool | None = None


class Calibrator:
    def __init__(self, calibrations: Iterable[Calibration], temperature: float = 1.0) -> None:
        """`temperature` is for the other questions. Of two maps for one, the later wins."""
        fitted = {
            question.content: question
            for calibration in calibrations
            for question in calibration.questions.values()
        }
        self.digests = sorted(map(fingerprint, fitted.values()))
        self._temperature = temperature
        self._maps = {
            content: (Transform(question.map), question.threshold)
            for content, question in fitted.items()
        }

    @classmethod
    def load(cls, entry: Entry, settings: Settings, base_fingerprint: str) -> "Calibrator":
        """The entry's own files, then those of the settings that are not for another model."""
        calibrations = []
        for path in (*entry.calibration, *settings.calibration):
            calibration = read_calibration(path)
            if calibration.base_fingerprint == base_fingerprint:
                calibrations.append(calibration)
            elif path in entry.calibration or calibration.model not in _others(entry, settings):
                raise misfit(path, calibration, entry.name, base_fingerprint)
        return cls(calibrations, entry.temperature)

    def covers(self, question: Question) -> bool:
        return Content.of(question) in self._maps

    def judge(
        self, question: Question, logits: Sequence[float], temperature: float | None = None
    ) -> Verdict:
        """`temperature` is the request's. It acts after a map, whose guarantee it voids."""
        found = self._maps.get(Content.of(question)) if self._maps else None
        if found is None:
            return Verdict(softmax(logits, temperature or self._temperature))
        transform, threshold = found
        probabilities = softmax(transform(logits).tolist(), temperature or 1.0)
        if threshold is None or temperature is not None:
            return Verdict(probabilities, calibrated=True)
        accept = max(probabilities) >= threshold.probability
        return Verdict(probabilities, calibrated=True, accept=accept)


def misfit(path: str, calibration: Calibration, model: str, base_fingerprint: str) -> SetupError:
    reason = "another model"
    if calibration.model == model:
        reason = "this model with other weights, precision, prompt format, layout or orders"
    return SetupError(
        f"{path}: was made for {reason}: {calibration.model} with the base fingerprint "
        f"{calibration.base_fingerprint}, not {model} with {base_fingerprint}; "
        "use the model and the settings that it was made with, or calibrate again"
    )


def _others(entry: Entry, settings: Settings) -> set[str]:
    """The models loaded beside this one. Each refuses a file that names it and does not fit."""
    if len(settings.model) < 2:
        return set()
    catalog = load_catalog(settings.catalog)
    return {catalog.find(name).name for name in settings.model} - {entry.name}
