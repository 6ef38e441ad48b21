"""The head that calibrates a field's `p_null` and `confidence`, and the features that it reads."""

import math
import re
import zlib
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, Struct, structs

from systemone.heads.base import Content, Head, Threshold
from systemone.heads.logits import softmax
from systemone.heads.maps import Coefficient
from systemone.prompts.builder import render
from systemone.protocol import fields
from systemone.protocol.fields import ListValue, NullableValue
from systemone.protocol.schema import Probability

# The answers that a calibration of a field applies to.
Calibratable: TypeAlias = NullableValue | ListValue

# How many numbers a field's calibration reads from a raw answer.
FEATURES = 7
NULL_LOGIT, CONFIDENCE_LOGIT = 0, 1
# The two kinds of answer, each of which may have a threshold of its own.
VALUE, NULL = 0, 1
# Beyond this, a raw probability is rounding noise or a rule's certainty.
MAX_LOGIT = 8.0
# The Euclidean length of the guess's word features, and that of its neighbours'.
WORD_SCALE = 3.0

# Values under hashes of words, so that a calibration file holds no text of its rows.
Words: TypeAlias = dict[str, float]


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


class FieldHead(Head, frozen=True, kw_only=True, eq=False):
    fitted: FittedField

    def calibrate(self, field: fields.Field, raw: Calibratable) -> Calibratable:
        values, words = features(raw), word_features(raw)
        p_null = _probability(self.fitted.p_null, values, words)
        confidence = _probability(self.fitted.confidence, values, words)
        if isinstance(raw, ListValue):
            accept, reason = self.judge([confidence])
            return structs.replace(
                raw, confidence=confidence, calibrated=True, accept=accept, reason=reason
            )
        own_threshold = getattr(field, "null_threshold", None)
        threshold = own_threshold or self.fitted.null_threshold
        if raw.guess is None:
            p_null, confidence = max(p_null, raw.p_null), 0.0
        is_null = raw.guess is None or p_null > threshold
        # The guarantee was certified with the fitted threshold, and holds for no other.
        accept, reason = self.judge(
            as_options(p_null, confidence, is_null=is_null),
            is_covered=threshold == self.fitted.null_threshold,
        )
        return structs.replace(
            raw,
            value=None if is_null else raw.guess,
            p_null=p_null,
            confidence=confidence,
            calibrated=True,
            null_threshold=threshold,
            accept=accept,
            reason=reason,
        )


def as_options(p_null: float, confidence: float, *, is_null: bool) -> list[float]:
    """For a threshold: the probability that the answer is right, under `VALUE` or under `NULL`."""
    return [0.0, p_null] if is_null else [(1 - p_null) * confidence, 0.0]


def field_content(name: str, field: fields.Field, locale: str | None) -> Content:
    """All that shapes a field's raw answer. Unlike a question's id, the model sees its name."""
    unset = [key for key in ("instructions", "null_threshold") if hasattr(field, key)]
    options = msgspec.json.encode(structs.replace(field, **dict.fromkeys(unset))).decode()
    tag = (locale or "").replace("_", "-").lower()
    kind = str(field.__struct_config__.tag)
    return Content(kind, render(field.instructions), (name, options, tag))


def features(answer: Calibratable) -> list[float]:
    """Stored weights are in this order. Where a value is absent, a small model copies a lot."""
    if isinstance(answer, ListValue):
        words, p_null, written = "", float(not answer.value), False in (answer.grounded or ())
        size = len(answer.value)
    else:
        words = _copied(answer)
        p_null, written = answer.p_null, getattr(answer, "grounded", None) is False
        size = len(words.split())
    return [
        _logit(p_null),
        _logit(answer.confidence),
        math.log1p(size),
        math.log1p(len(words)),
        float(any(map(str.isdigit, words))),
        float(words[:1].isupper()),
        float(written),
    ]


def word_features(answer: Calibratable) -> Words:
    """A guess of `my account` is seldom a company, and one after `paid` often is."""
    if isinstance(answer, ListValue):
        return {}
    inside = dict.fromkeys(re.findall(r"\w+", _copied(answer)))
    beside = [side + word for side, word in zip("<>", answer.neighbours or (), strict=False)]
    return {
        f"{zlib.crc32(word.casefold().encode()):08x}": WORD_SCALE / math.sqrt(len(group))
        for group in (inside, beside)
        for word in group
    }


def _copied(answer: NullableValue) -> str:
    return str(getattr(answer, "text", None) or answer.guess or "")


def _logit(probability: float) -> float:
    odds = max(probability, 1e-9) / max(1 - probability, 1e-9)
    return max(-MAX_LOGIT, min(MAX_LOGIT, math.log(odds)))


def _probability(logistic: Logistic, values: Sequence[float], words: Words) -> float:
    terms = [weight * value for weight, value in zip(logistic.weights, values, strict=True)]
    terms += (logistic.words.get(word, 0.0) * value for word, value in words.items())
    return softmax([logistic.bias + math.fsum(terms), 0.0], 1.0)[0]
