"""Decisions written straight to a database, for the tests that need no server."""

import json
import time

from systemone.heads.base import Content
from systemone.protocol.feedback import FeedbackRequest
from systemone.protocol.schema import Choice
from systemone.service.feedback.labels import Access, save_labels
from systemone.service.feedback.records import (
    FittedAnswer,
    QuestionSet,
    Record,
    RecordedHead,
    RecordedQuestion,
    new_id,
)
from systemone.service.feedback.store import write_records

TEAM = Choice(instructions="Which team?", criteria={"billing": "money", "shipping": None})
QUESTIONS = QuestionSet.of([RecordedQuestion.of("team", TEAM)])
HEAD = RecordedHead("first", "team", "triage.safetensors", Content.of(TEAM), 0.05)
REVIEWER, MEMBER = Access(1, reviewer=True), Access(1, reviewer=False)


def record(reason="audit", state="My invoice", now=None, account=1, head=HEAD):
    """A decision whose answer is `billing`."""
    fitted = FittedAnswer(0, head, reason != "abstained", reason, [(0, 0.9), (1, 0.1)])
    state = state and json.dumps(state, ensure_ascii=False)
    return Record(new_id(now or time.time()), account, QUESTIONS, [0], state, [fitted])


def add(connection, *arguments, now=None, **options):
    made = record(*arguments, now=now, **options)
    write_records(connection, [made], now or time.time())
    return made.id


def label(connection, id, value, access=REVIEWER, audit=True, now=None, replace=None, cap=1 << 30):
    request = FeedbackRequest(id, {"team": value}, audit, replace)
    return save_labels(connection, request, access, now or time.time(), cap).labels["team"]
