"""The head that calibrates a field's `p_null` and `confidence`, and decides its `accept`."""

import math
from collections.abc import Sequence

import msgspec
from msgspec import structs

from systemone.config.versioned import fingerprint
from systemone.heads.base import Content, Prediction
from systemone.heads.calibration.field_features import Calibratable, Words, features, word_features
from systemone.heads.calibration.stored import FittedField, Logistic
from systemone.heads.logits import softmax
from systemone.prompts.builder import render
from systemone.protocol import fields


class FieldHead:
    def __init__(self, fitted: FittedField) -> None:
        self.digest = fingerprint(fitted)
        self._fitted = fitted

    def predict(
        self, outputs: Sequence[float], temperature: float | None = None, words: Words | None = None
    ) -> Prediction:
        """From an answer's `features` and `word_features`, its `p_null` and its `confidence`."""
        maps = self._fitted.p_null, self._fitted.confidence
        return Prediction([_probability(it, outputs, words or {}) for it in maps], calibrated=True)

    def calibrate(self, field: fields.Field, raw: Calibratable) -> Calibratable:
        p_null, confidence = self.predict(features(raw), words=word_features(raw)).probabilities
        if isinstance(raw, fields.ListValue):
            accept = self._accept(confidence)
            return structs.replace(raw, confidence=confidence, calibrated=True, accept=accept)
        own_threshold = getattr(field, "null_threshold", None)
        threshold = own_threshold or self._fitted.null_threshold
        if raw.guess is None:
            p_null, confidence = max(p_null, raw.p_null), 0.0
        is_null = raw.guess is None or p_null > threshold
        # The guarantee was certified with the fitted threshold, and holds for no other.
        accept = None
        if threshold == self._fitted.null_threshold:
            accept = self._accept(probability_right(p_null, confidence, is_null=is_null))
        return structs.replace(
            raw,
            value=None if is_null else raw.guess,
            p_null=p_null,
            confidence=confidence,
            calibrated=True,
            null_threshold=threshold,
            accept=accept,
        )

    def _accept(self, probability: float) -> bool | None:
        threshold = self._fitted.threshold
        return probability >= threshold.probability if threshold else None


def probability_right(p_null: float, confidence: float, *, is_null: bool) -> float:
    """The probability that an answer's `value` is right, be it null or the guess."""
    return p_null if is_null else (1 - p_null) * confidence


def field_content(name: str, field: fields.Field, locale: str | None) -> Content:
    """All that shapes a field's raw answer. Unlike a question's id, the model sees its name."""
    unset = [key for key in ("instructions", "null_threshold") if hasattr(field, key)]
    options = msgspec.json.encode(structs.replace(field, **dict.fromkeys(unset))).decode()
    tag = (locale or "").replace("_", "-").lower()
    kind = str(field.__struct_config__.tag)
    return Content(kind, render(field.instructions), (name, options, tag))


def _probability(logistic: Logistic, values: Sequence[float], words: Words) -> float:
    terms = [weight * value for weight, value in zip(logistic.weights, values, strict=True)]
    terms += (logistic.words.get(word, 0.0) * value for word, value in words.items())
    return softmax([logistic.bias + math.fsum(terms), 0.0], 1.0)[0]
