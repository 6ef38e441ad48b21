"""The right labels for an earlier decision, and what is kept of one."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from systemone.protocol.schema import MAX_QUESTIONS, Probability

DEFAULT_AUDITS = 50
MAX_AUDITS = 200

# A noul's true or false, a choice's option, or a score's level or its index. None: no option fits.
Label: TypeAlias = bool | int | str | None
QuestionType: TypeAlias = Literal["noul", "choice", "score"]
Reason: TypeAlias = Literal["audit", "abstained"]


class FeedbackRequest(Struct, omit_defaults=True):
    """The right labels for some of a decision's questions, under the ids that its request used.

    `audit` says that they are sent whether the answers were right or wrong, as a reviewer's are.
    """

    decision_id: Annotated[str, Meta(max_length=128)]
    labels: Annotated[dict[str, Label], Meta(min_length=1, max_length=MAX_QUESTIONS)]
    audit: bool = False


class SavedLabel(Struct):
    """`audited` is true if the label counts in the test of the certified error rate."""

    label: Label
    correct: bool
    audited: bool


class Feedback(Struct, omit_defaults=True):
    """All the labels that a decision now has."""

    decision_id: str
    labels: dict[str, SavedLabel]
    overruled: Annotated[
        list[str], Meta(description="The questions for which a reviewer's other label stands.")
    ] = []


class RecordedDecision(Struct):
    """`state` is null unless it is stored. `answers` has each question's likeliest option."""

    decision_id: str
    time: datetime
    state: Any
    answers: dict[str, Label]
    labels: dict[str, SavedLabel]


class RecordedAnswer(Struct):
    """What it takes to label an answer."""

    decision_id: str
    question: str
    time: datetime
    state: Any
    type: QuestionType
    instructions: str
    # What `labels` takes, and the same options as the model read them.
    options: list[Label]
    descriptions: list[str]
    answer: Label
    # The likeliest few options, the likeliest first.
    likeliest: list[tuple[Label, Probability]]


class ReviewItem(RecordedAnswer):
    """An answer that waits for a label. `state` is null unless it is stored."""

    reason: Reason


class ReviewQueue(Struct):
    """The newest items that wait for a label, and how many wait in all."""

    items: list[ReviewItem]
    waiting: int
