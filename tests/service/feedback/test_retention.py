import pytest

from systemone.config.settings import MIB
from systemone.protocol.errors import SystemOneError
from systemone.service.feedback import retention
from systemone.service.feedback.labels import show_decision
from tests.service.feedback.records import MEMBER, add, label


def kept(connection):
    return [id for (id,) in connection.execute("SELECT id FROM decisions ORDER BY id")]


def fill(connection, count, labelled, start):
    ids = []
    for second in range(start, start + count):
        ids.append(add(connection, state="x" * 20_000, now=second))
        if labelled:
            label(connection, ids[-1], "billing")
        retention.evict(connection, MIB)
    return ids


def test_an_expired_decision_takes_everything_of_its_own_along(connection):
    label(connection, add(connection, now=1000), "billing")
    assert retention.expire(connection, 1000) == 0
    assert retention.expire(connection, 2000) == 1
    for table in ("decisions", "states", "labels", "reviews", "question_sets", "minutes"):
        assert connection.execute(f"SELECT * FROM {table}").fetchall() == []


def test_past_the_cap_the_oldest_unlabelled_decisions_go(connection):
    labelled, others = fill(connection, 5, True, 1), fill(connection, 100, False, 10)
    left = kept(connection)
    assert 0.9 * MIB < retention.used_bytes(connection) <= MIB
    assert left == labelled + others[5 - len(left) :]


def test_labelled_decisions_leave_room_for_new_ones(connection):
    fill(connection, 100, True, 1)
    assert set(fill(connection, 10, False, 200)) <= set(kept(connection))


def test_a_deleted_state_is_in_no_file(connection, tmp_path):
    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    first, second = add(connection, state="Ada " * 5000), add(connection, state="Bob's card")
    retention.empty_log(connection)
    assert b"Ada Ada" in stored()
    with pytest.raises(SystemOneError, match="no decision `other`"):
        retention.delete_decisions(connection, [first, "other"], MEMBER, only_states=False)
    retention.delete_decisions(connection, [first], MEMBER, only_states=False)
    assert b"Ada Ada" not in stored()
    assert retention.delete_matching(connection, 2, 1e12, only_states=True) == 0
    assert retention.delete_matching(connection, 1, 1e12, only_states=True) == 1
    assert b"Bob's" not in stored()
    assert show_decision(connection, second, MEMBER).answers == {"team": "billing"}
