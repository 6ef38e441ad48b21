import pytest
from msgspec import structs

from systemone.protocol.errors import SystemOneError
from systemone.service.feedback.access import Access
from systemone.service.feedback.audits import audit_statuses
from systemone.service.feedback.history import Bucket, question_histories
from systemone.service.feedback.queue import review_queue
from systemone.service.feedback.retention import delete_matching
from tests.service.feedback.records import HEAD, MEMBER, REVIEWER, add, label

HOUR = 3600
SECOND_HEAD = structs.replace(HEAD, digest="second", max_error=0.1)


def status(connection):
    return audit_statuses(connection)[HEAD.digest]


def raise_alarm(connection, now=None):
    """The ids of the wrong answers that it took."""
    ids = []
    while not ids or not status(connection).alarm:
        ids.append(add(connection, now=now))
        label(connection, ids[-1], "shipping", now=now)
    return ids


def test_the_queue_has_the_newest_first_with_state_and_answer(connection):
    old, new = add(connection, now=1000), add(connection, state={"a": [1]}, now=2000)
    unsure = add(connection, "abstained", state=None)
    add(connection, None)
    add(connection, account=2)
    audits = review_queue(connection, "audit", REVIEWER)
    assert [(it.decision_id, it.state) for it in audits.items] == [
        (new, {"a": [1]}),
        (old, "My invoice"),
    ]
    [item] = review_queue(connection, "abstained", MEMBER).items
    assert (item.decision_id, item.state, item.answer) == (unsure, None, "billing")
    assert (item.instructions, item.descriptions) == ("Which team?", ["billing: money", "shipping"])
    assert item.likeliest == [("billing", 0.9), ("shipping", 0.1)]
    page = review_queue(connection, "audit", Access(None, True), limit=1, offset=2)
    assert ([it.decision_id for it in page.items], page.waiting) == ([old], 3)
    assert review_queue(connection, "audit", REVIEWER, heads=["second"]).waiting == 0
    label(connection, unsure, "billing", MEMBER, audit=False)
    assert review_queue(connection, "abstained", MEMBER).waiting == 0


def test_corrections_raise_no_alarm_and_leave_the_sample_whole(connection):
    for _ in range(20):
        assert not label(connection, add(connection), "shipping", audit=False).audited
        assert not label(connection, add(connection, None), "shipping").audited
    assert (status(connection).drawn, status(connection).audited) == (20, 0)
    assert review_queue(connection, "audit", REVIEWER).waiting == 20


def test_only_a_reviewer_audits_and_nobody_else_replaces_its_label(connection):
    id = add(connection)
    with pytest.raises(SystemOneError, match="--reviewer"):
        label(connection, id, "shipping", MEMBER)
    with pytest.raises(SystemOneError, match="--reviewer"):
        review_queue(connection, "audit", MEMBER)
    audited = label(connection, id, "billing")
    assert label(connection, id, "shipping", MEMBER, audit=False) == audited
    assert (status(connection).audited, status(connection).wrong) == (1, 0)


def test_a_label_counts_once_and_no_option_fitting_is_an_error(connection):
    id = add(connection)
    for _ in range(10):
        assert not label(connection, id, None).correct
    assert (status(connection).audited, status(connection).wrong) == (1, 1)


def test_an_alarm_outlasts_right_answers_and_deletion(connection):
    raise_alarm(connection, now=1000)
    for _ in range(50):
        label(connection, add(connection), "billing")
    delete_matching(connection, None, 1e12, only_states=False)
    assert status(connection).evidence < 20
    assert status(connection).alarm == 1000


def test_correcting_a_mistaken_label_takes_its_alarm_back(connection):
    ids = raise_alarm(connection)
    raised = status(connection)
    label(connection, ids[0], "billing")
    assert (status(connection).alarm, status(connection).wrong) == (None, len(ids) - 1)
    label(connection, ids[0], "shipping")
    assert status(connection) == raised


def test_a_question_s_history_runs_through_its_files(connection):
    label(connection, add(connection, now=HOUR), "billing", now=HOUR)
    add(connection, "abstained", now=HOUR + 100)
    count = len(raise_alarm(connection, now=2 * HOUR))
    add(connection, now=4 * HOUR, head=SECOND_HEAD)
    [history] = question_histories(connection, 0, HOUR)
    assert (history.name, history.heads, history.max_error) == ("team", ["first", "second"], 0.1)
    assert history.buckets == [
        Bucket(HOUR, 2, 1, 1, 0, alarm=False),
        Bucket(2 * HOUR, count, count, count, count, alarm=True),
        Bucket(4 * HOUR, 1, 1, 0, 0, alarm=False),
    ]
    assert len(question_histories(connection, 3 * HOUR, 60)[0].buckets) == 1
