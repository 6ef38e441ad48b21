"""The head of every question that has no other: a softmax at the model's temperature."""

from collections.abc import Sequence

from msgspec import Struct

from systemone.heads.base import Prediction
from systemone.heads.logits import softmax


class TemperatureHead(Struct, frozen=True):
    temperature: float

    @property
    def digest(self) -> float:
        return self.temperature

    def predict(self, outputs: Sequence[float], temperature: float | None = None) -> Prediction:
        return Prediction(softmax(outputs, temperature or self.temperature))
