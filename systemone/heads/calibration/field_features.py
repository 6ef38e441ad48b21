"""What a field's calibration reads from a raw answer. Stored weights are in this order."""

import math
import re
import zlib
from typing import TypeAlias

from systemone.protocol.fields import ListValue, NullableValue

# The answers that a calibration of a field applies to.
Calibratable: TypeAlias = NullableValue | ListValue

NULL_LOGIT, CONFIDENCE_LOGIT = 0, 1
FEATURES = 7
# Beyond this, a raw probability is rounding noise or a rule's certainty.
MAX_LOGIT = 8.0
# The Euclidean length of the guess's word features, and that of its neighbours'.
WORD_SCALE = 3.0

# Values under hashes of words, so that a calibration file holds no text of its rows.
Words: TypeAlias = dict[str, float]


def features(answer: Calibratable) -> list[float]:
    """Where a value is absent, a small model tends to be unsure and to copy many words."""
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
