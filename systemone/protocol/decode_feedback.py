"""Turns the body of a feedback request into its struct, or refuses it with the place."""

import contextlib
from typing import Any

import msgspec

from systemone.protocol import strict_json
from systemone.protocol.decode import check_count
from systemone.protocol.errors import invalid
from systemone.protocol.feedback import MAX_AUDITS, FeedbackRequest
from systemone.protocol.messages import locate
from systemone.protocol.schema import MAX_QUESTIONS

LABEL = "give true or false, an option's name, a level's index, or null if no option fits"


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
