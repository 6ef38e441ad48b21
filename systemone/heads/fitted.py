"""What a loaded calibration or classifier says about one of its questions."""

from typing import Literal

from msgspec import Struct

from systemone.heads.base import Content
from systemone.heads.calibration.stored import Baseline, CutOff, Threshold
from systemone.protocol.schema import Guarantee, HeadCard


class FittedQuestion(Struct, frozen=True, kw_only=True):
    # The id that it had when it was fitted. Requests may use any id.
    id: str
    kind: Literal["calibration", "classifier"]
    # Without its folder.
    file: str
    # The calibrated model, or the classifier's encoder.
    model: str
    content: Content
    rows: int
    threshold: Threshold | None
    # None in a calibration of version 1.
    baseline: Baseline | None
    # Changes whenever its answers or its guarantee could.
    digest: str
    # The model that made the labels, which errors are then counted against.
    teacher: str | None = None
    cut_off: CutOff | None = None

    def card(self) -> HeadCard:
        guarantee = None
        if it := self.threshold:
            coverage = it.accepted / max(it.rows, 1)
            guarantee = Guarantee(
                it.max_error, it.confidence, it.probability, coverage, self.teacher
            )
        return HeadCard(self.id, self.content.type, self.kind, self.file, self.rows, guarantee)

    def __str__(self) -> str:
        promise = "no certified threshold"
        if it := self.card().guarantee:
            fault = f"disagree with {it.teacher}" if it.teacher else "are wrong"
            promise = (
                f"at most {it.max_error * 100:g}% of accepted answers {fault} "
                f"({it.confidence:.0%} confidence, {it.coverage:.0%} of rows accepted)"
            )
        elif cut_off := self.cut_off:
            promise = (
                f"scores from {cut_off.score:.6g} keep at least {cut_off.min_recall * 100:g}% of "
                f"relevant documents ({cut_off.confidence:.0%} confidence)"
            )
        return f"`{self.id}`: {self.kind} {self.file}, {self.rows:,} rows; {promise}"
