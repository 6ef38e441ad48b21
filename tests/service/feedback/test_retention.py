import pytest
from sqlalchemy import select

from systemone.config.settings import MIB
from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import Choice
from systemone.service.feedback import retention
from systemone.service.feedback.labels import Access, delete_decisions, show_decision
from systemone.service.feedback.records import QuestionSet, RecordedQuestion
from systemone.service.feedback.retention import DAY
from systemone.service.feedback.store import write_records
from systemone.service.storage import tables
from systemone.service.storage.database import database_of, writing
from tests.service.feedback.records import MEMBER, add, label, record

EVERYONE = Access(None, reviewer=True)


def kept(connection):
    return sorted(connection.scalars(select(tables.decisions.c.id)))


def shares(connection):
    """They must be what counting again gives."""
    query = select(tables.shares).where(tables.shares.c.bytes != 0)
    running = sorted(connection.execute(query))
    with writing(connection):
        retention.recount(connection)
    assert sorted(connection.execute(query)) == running
    return sum(it.bytes for it in running)


def used(connection):
    return max(shares(connection), database_of(connection).used_bytes(connection))


def fill(connection, count, start, account=1):
    made = [record(state="é" * 10_000, now=start + it, account=account) for it in range(count)]
    write_records(connection, made, start)
    retention.evict(connection, MIB)
    return [it.id for it in made]


def test_labelled_decisions_expire_only_if_a_retention_is_set(connection):
    label(connection, labelled := add(connection, now=1000), "billing")
    add(connection, now=1000)
    assert retention.expire(connection, None, 1000 + 30 * DAY) == 0
    assert retention.expire(connection, None, 1000 * DAY) == 1
    assert kept(connection) == [labelled]
    assert retention.expire(connection, 999, 1000 * DAY) == 1
    for name in ("decisions", "states", "labels", "reviews", "question_sets", "minutes"):
        assert connection.execute(select(getattr(tables, name))).all() == []
    assert shares(connection) == 0


def test_past_the_cap_the_largest_account_loses_its_oldest_unlabelled_decisions(connection):
    labelled, others = fill(connection, 3, 1), fill(connection, 10, 10, account=2)
    for id in labelled:
        label(connection, id, "billing")
    flood = fill(connection, 100, 100)
    left = kept(connection)
    assert 0.9 * MIB < used(connection) <= MIB
    assert left == labelled + others + flood[13 - len(left) :]


def test_an_account_s_questions_count_against_it_too(connection):
    others, flood = fill(connection, 10, 1, account=2), []
    for number in range(100):
        flood.append(asked := record(None, None, now=100 + number))
        question = Choice(criteria={str(number) * 10_000: None})
        asked.questions = QuestionSet.of([RecordedQuestion.of("team", question)])
    write_records(connection, flood, 100)
    retention.evict(connection, MIB)
    assert 0.9 * MIB < used(connection) <= MIB
    assert kept(connection)[:10] == others


def test_labels_that_fill_the_cap_stay_and_their_account_s_next_is_refused(connection):
    def label_one(now, account=1):
        [id] = fill(connection, 1, now, account)
        label(connection, id, "billing", EVERYONE, cap=MIB)
        labelled.append(id)

    labelled = []
    with pytest.raises(SystemOneError, match=r"labelled decisions fill `feedback\.max_bytes`"):
        list(map(label_one, range(1, 100)))
    assert 0.75 * MIB < used(connection) < 0.9 * MIB
    assert fill(connection, 100, 100)[-1] in kept(connection)
    label_one(200, account=2)
    assert label(connection, labelled[0], "shipping", cap=MIB).label == "shipping"
    assert set(labelled) <= set(kept(connection))
    delete_decisions(connection, labelled[:3], EVERYONE, only_states=False)
    label_one(201)


def test_a_deleted_state_is_in_no_file(connection, owner):
    def stored():
        return b"".join(path.read_bytes() for path in owner.data_dir.glob("*"))

    first, second = add(connection, state="Ada " * 5000), add(connection, state="Bob's cärd")
    database_of(connection).erase_deleted(connection)
    assert b"Ada Ada" in stored() or connection.dialect.name == "postgresql"
    with pytest.raises(SystemOneError, match="no decision `other`"):
        delete_decisions(connection, [first, "other"], MEMBER, only_states=False)
    delete_decisions(connection, [first], MEMBER, only_states=False)
    assert b"Ada Ada" not in stored()
    assert retention.delete_matching(connection, 2, 1e12, only_states=True) == 0
    assert retention.delete_matching(connection, 1, 1e12, only_states=True) == 1
    assert b"Bob's" not in stored()
    shown = show_decision(connection, second, MEMBER)
    assert (shown.state, shown.answers) == (None, {"team": "billing"})
    assert connection.scalar(select(tables.decisions.c.size)) == retention.size_of(
        record(state=None)
    )
    shares(connection)
