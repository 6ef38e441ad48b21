"""The right labels for an earlier decision, how they are decoded, and what is kept of one."""

import contextlib
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from systemone.protocol import strict_json
from systemone.protocol.decode import check_count
from systemone.protocol.errors import invalid
from systemone.protocol.messages import locate
from systemone.protocol.schema import MAX_QUESTIONS, Probability

DEFAULT_AUDITS = 50
MAX_AUDITS = 200

# A noul's true or false, a choice's option, or a score's level or its index. None: no option fits.
Label: TypeAlias = bool | int | str | None
QuestionType: TypeAlias = Literal["noul", "choice", "score"]
Reason: TypeAlias = Literal["audit", "abstained"]
LABEL = "give true or false, an option's name, a level's index, or null if no option fits"


class FeedbackRequest(Struct, omit_defaults=True):
    """The right labels for some of a decision's questions, under the ids that its request used.

    `audit` says that they are sent whether the answers were right or wrong, as a reviewer's are.
    """

    decision_id: Annotated[str, Meta(max_length=128)]
    labels: Annotated[dict[str, Label], Meta(min_length=1, max_length=MAX_QUESTIONS)]
    audit: bool = False
    replace: Annotated[
        bool | None,
        Meta(description="Whether to replace a reviewer's label. By default, only this key's own."),
    ] = None


class SavedLabel(Struct):
    """`audited` is true if the label counts in the test of the certified error rate."""

    label: Label
    correct: bool
    audited: bool


class Feedback(Struct, omit_defaults=True):
    """All the labels that a decision now has."""

    decision_id: str
    labels: dict[str, SavedLabel]
    # The questions whose new label was not saved, because a reviewer has given another.
    overruled: list[str] = []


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


def decode_feedback(body: bytes, *, refuse_unknown_keys: bool = True) -> FeedbackRequest:
    tree = dict(strict_json.parse_object(body.removeprefix(strict_json.BOM)))
    if refuse_unknown_keys:
        strict_json.refuse_unknown("", tree, FeedbackRequest.__struct_fields__)
    if not isinstance(tree.get("decision_id"), str):
        raise invalid("decision_id", "give the `decision_id` of a response, as a string")
    if not (labels := strict_json.as_object(tree.get("labels"))):
        raise invalid("labels", "give an object with the right label for at least one question id")
    check_count("labels", len(labels), MAX_QUESTIONS, "labels")
    tree["labels"] = {id: _label(id, label) for id, label in labels.items()}
    try:
        return msgspec.convert(tree, FeedbackRequest)
    except msgspec.ValidationError as error:
        raise invalid(*locate(error)) from error


def check_audit_limit(limit: str | int) -> int:
    with contextlib.suppress(ValueError):
        if 1 <= int(limit) <= MAX_AUDITS:
            return int(limit)
    raise invalid("limit", f"give a whole number from 1 to {MAX_AUDITS}")


def _label(id: str, node: Any) -> Any:
    """`strict_json` reads every number as a float."""
    if isinstance(node, float) and node.is_integer():
        return int(node)
    if isinstance(node, float | list):
        raise invalid(f"labels.{id}", f"is not a label; {LABEL}")
    return node
