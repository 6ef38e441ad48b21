"""How each calibrated or trained question's recent answers compare with those at training time."""

from typing import Literal

from msgspec import Struct

from systemone.protocol.schema import Probability


class Share(Struct):
    """`training` is null if the file did not record it, and `recent` until there is an answer."""

    training: Probability | None
    recent: Probability | None


class Signal(Struct):
    """One test. `change` is the recent share less the training one, or for the answers the total
    variation distance. `p_value` is null while there are too few answers to test.
    """

    change: float
    p_value: Probability | None
    drifted: bool


class QuestionDrift(Struct, kw_only=True):
    """`accepted` is null without a certified threshold, and `out_of_scope` for a calibration."""

    question: str
    kind: Literal["calibration", "classifier"]
    file: str
    training_rows: int
    recent_answers: int
    drifted: bool
    # By a choice's option, a score's level from 0, or a noul's `true` and `false`.
    answers: dict[str, Share]
    accepted: Share | None
    out_of_scope: Share | None
    # Under the names of those three, where both shares are known.
    signals: dict[str, Signal]


class DriftReport(Struct):
    """Each loaded question's recent answers, against its held-out answers at training time."""

    questions: list[QuestionDrift]
