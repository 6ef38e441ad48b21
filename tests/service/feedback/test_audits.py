import pytest
from msgspec import structs
from sqlalchemy import select

from systemone.protocol.errors import SystemOneError
from systemone.service.feedback.audits import Bucket, TimeAxis, audit_statuses, question_histories
from systemone.service.feedback.labels import GUEST, Access
from systemone.service.feedback.queue import QueuePage, labels_of, latest_labels, review_queue
from systemone.service.feedback.retention import delete_matching
from systemone.service.storage.tables import outcomes
from tests.service.feedback.records import HEAD, MEMBER, REVIEWER, add, label

HOUR = 3600
SECOND_HEAD = structs.replace(HEAD, digest="second", file="second", max_error=0.1)
REWORDED = structs.replace(HEAD.content, instructions="Whose is it?")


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
    audits = review_queue(connection, "audit", REVIEWER, QueuePage())
    assert [(it.decision_id, it.state) for it in audits.items] == [
        (new, {"a": [1]}),
        (old, "My invoice"),
    ]
    [item] = review_queue(connection, "abstained", MEMBER, QueuePage()).items
    assert (item.decision_id, item.state, item.answer) == (unsure, None, "billing")
    assert (item.instructions, item.descriptions) == ("Which team?", ["billing: money", "shipping"])
    assert item.likeliest == [("billing", 0.9), ("shipping", 0.1)]
    page = review_queue(connection, "audit", Access(None, True), QueuePage(limit=1, offset=2))
    assert ([it.decision_id for it in page.items], page.waiting) == ([old], 3)
    assert review_queue(connection, "audit", REVIEWER, QueuePage(heads=["second"])).waiting == 0
    label(connection, unsure, "billing", MEMBER, audit=False)
    assert review_queue(connection, "abstained", MEMBER, QueuePage()).waiting == 0


def test_corrections_raise_no_alarm_and_leave_the_sample_whole(connection):
    for _ in range(20):
        assert not label(connection, add(connection), "shipping", audit=False).audited
        assert not label(connection, add(connection, None), "shipping").audited
    assert (status(connection).drawn, status(connection).audited) == (20, 0)
    assert review_queue(connection, "audit", REVIEWER, QueuePage()).waiting == 20


def test_only_a_reviewer_audits_and_nobody_else_replaces_its_label(connection):
    id = add(connection)
    with pytest.raises(SystemOneError, match="--reviewer"):
        label(connection, id, "shipping", MEMBER)
    with pytest.raises(SystemOneError, match="--reviewer"):
        review_queue(connection, "audit", MEMBER, QueuePage())
    audited = label(connection, id, "billing")
    assert label(connection, id, "shipping", MEMBER, audit=False) == audited
    assert (status(connection).audited, status(connection).wrong) == (1, 0)


def test_a_second_reviewer_replaces_the_first_s_label_only_by_asking(connection):
    ada, bob = (Access(1, reviewer=True, key=name) for name in ("ada", "bob"))
    id = add(connection)
    label(connection, id, "shipping", bob, audit=False)  # a correction gives way to the audit
    assert label(connection, id, "billing", ada).audited
    assert label(connection, id, "shipping", bob).label == "billing"
    assert label(connection, id, "shipping", ada, replace=False).label == "billing"
    assert label(connection, id, "shipping", MEMBER, audit=False, replace=True).label == "billing"
    assert status(connection).wrong == 0
    assert label(connection, id, None, ada).label is None
    assert label(connection, id, "shipping", bob, replace=True).label == "shipping"
    assert (status(connection).audited, status(connection).wrong) == (1, 1)
    assert connection.execute(select(outcomes.c.answer, outcomes.c.label)).all() == [
        ('"billing"', '"shipping"')
    ]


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


def test_the_latest_labels_are_listed_and_a_correction_keeps_its_place(connection):
    right, wrong, waiting = (add(connection) for _ in range(3))
    unsure, plain, foreign = (
        add(connection, "abstained"),
        add(connection, None),
        add(connection, account=2),
    )
    label(connection, foreign, "billing", Access(2, reviewer=True), now=1)
    for now, id in enumerate([unsure, wrong, right, plain], 2):
        label(connection, id, "billing", now=now)
    label(connection, wrong, "shipping", now=9)
    label(connection, waiting, "shipping", audit=False)

    def listed(access, **options):
        found = latest_labels(connection, access, QueuePage(), **options)
        return [(it.decision_id, it.label, it.audited) for it in found]

    audits = [(right, "billing", True), (wrong, "shipping", True)]
    assert listed(REVIEWER) == [*audits, (unsure, "billing", False)]
    assert listed(REVIEWER, only_wrong=True) == audits[1:]
    assert listed(MEMBER) == [(unsure, "billing", False)]
    with pytest.raises(SystemOneError, match="token"):
        listed(GUEST)
    # Nothing tells the answer that waits for its audit from the one that was not drawn.
    for id in (plain, waiting):
        [found] = labels_of(connection, id, MEMBER, QueuePage())
        assert (found.options, found.likeliest) == (["billing", "shipping"], [])
    with pytest.raises(SystemOneError, match="no decision"):
        labels_of(connection, foreign, REVIEWER, QueuePage())


@pytest.mark.parametrize("change", [{}, {"content": REWORDED}, {"name": "desk"}])
def test_a_question_s_history_runs_through_its_files_and_marks_each(connection, change):
    second = structs.replace(SECOND_HEAD, **change)
    label(connection, add(connection, now=HOUR), "billing", now=HOUR)
    add(connection, "abstained", now=HOUR + 100)
    count = len(raise_alarm(connection, now=2 * HOUR))
    add(connection, now=4 * HOUR, head=second)
    assert question_histories(connection, [second], TimeAxis(0, 6, HOUR)) == [
        [
            Bucket(HOUR, 2, 1, 1, 0),
            Bucket(2 * HOUR, count, count, count, count, alarm=True),
            Bucket(4 * HOUR, 1, 1, files=["second"]),
        ]
    ]

    def marks(since):
        axis = TimeAxis(since * HOUR, 7 - since, HOUR)
        [buckets] = question_histories(connection, [HEAD], axis)
        return {it.start // HOUR: it.files for it in buckets if it.files}

    # A roll-back is marked at once, and from then on where the file first answered again.
    assert marks(3) == {4: ["second"], 6: [HEAD.file]}
    add(connection, now=5 * HOUR, head=second)
    add(connection, now=5 * HOUR)
    add(connection, now=6 * HOUR)
    assert marks(5) == {5: [HEAD.file]}


def test_two_loaded_questions_of_one_name_keep_their_histories_apart(connection):
    namesake = structs.replace(HEAD, digest="namesake", content=REWORDED)
    for head in (HEAD, HEAD, SECOND_HEAD, namesake):
        add(connection, now=HOUR, head=head)
    histories = question_histories(connection, [SECOND_HEAD, namesake], TimeAxis(0, 2, HOUR))
    assert [bucket.answers for [bucket] in histories] == [3, 1]
