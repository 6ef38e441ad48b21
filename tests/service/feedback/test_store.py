import contextlib
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from systemone.config.settings import Settings
from systemone.service.accounts.replays import ANONYMOUS
from systemone.service.feedback import recorder, store
from systemone.service.feedback.audits import audit_statuses
from systemone.service.feedback.retention import DAY
from systemone.service.storage import backends
from tests.servers import wait_until
from tests.service.feedback.calls import decide, metric, recorded, send
from tests.service.feedback.records import record


def test_a_decision_is_written_at_shutdown_and_expires_under_a_later_server(start_fake):
    first = start_fake()
    id = decide(first)["decision_id"]
    first.close()
    second = start_fake()
    send(second, id, {"refund": True})
    second.close()
    third = start_fake({"feedback.retention_days": 1e-9, "feedback.record": False})
    assert recorded(third, id).status_code == 404


def test_a_script_on_a_server_s_folder_keeps_the_server_s_retention(start_fake, tmp_path):
    server = start_fake({"feedback.retention_days": 365})
    send(server, decide(server)["decision_id"], {"refund": True})
    script = store.DecisionStore(Settings(data_dir=str(tmp_path / "data")))
    old = record(now=time.time() - 100 * DAY, account=ANONYMOUS)
    script.add(old)
    script.start()
    script.close()
    assert recorded(server, old.id).status_code == 200


def test_a_damaged_file_fails_feedback_but_no_decision(start_fake, tmp_path):
    (path := tmp_path / "data/decisions.db").parent.mkdir()
    path.write_text("decisions\n" * 100)
    server = start_fake()
    message = send(server, id := decide(server)["decision_id"], {"refund": True}, status=503)
    assert "not a database" in message
    assert str(tmp_path) not in message
    assert server.ready()
    path.unlink()
    send(server, id, {"refund": True})


def test_a_locked_file_holds_up_no_decision_and_loses_none(server, tmp_path):
    send(server, decide(server)["decision_id"], {"refund": True})
    with contextlib.closing(sqlite3.connect(tmp_path / "data/decisions.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(5):
            decide(server)
        assert metric(server, "recorded_decisions_total", outcome="stored") == 1
    wait_until(lambda: metric(server, "recorded_decisions_total", outcome="stored") == 6)


def test_while_the_file_is_locked_all_feedback_is_refused_after_one_wait(
    start_fake, tmp_path, monkeypatch
):
    monkeypatch.setattr(backends, "BUSY_SECONDS", 0.5)
    server, waits = start_fake(), []
    monkeypatch.setattr(
        backends, "_busy", lambda it, busy=backends._busy: waits.append(it) or busy(it)
    )
    send(server, first := decide(server)["decision_id"], {"refund": True})
    with contextlib.closing(sqlite3.connect(tmp_path / "data/decisions.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        ids = [first, decide(server)["decision_id"]] * 8
        with ThreadPoolExecutor(len(ids)) as clients:
            said = list(clients.map(lambda id: send(server, id, {"team": None}, status=503), ids))
    assert all("database is locked" in it for it in said)
    assert len(waits) <= 3
    assert send(server, ids[1], {"refund": True})["refund"]["label"] is True


@pytest.mark.usefixtures("either_database")
def test_another_server_takes_feedback_at_once(start_fake, monkeypatch):
    monkeypatch.setattr(store, "OTHER_SERVER_SECONDS", 60)
    first, second = start_fake(), start_fake()
    assert send(second, decide(first)["decision_id"], {"refund": True})["refund"]["label"] is True


def test_a_batch_whose_commit_was_not_confirmed_is_written_once(connection):
    batch = [record(), record()]
    for _ in range(2):
        store.write_records(connection, batch, time.time())
    assert audit_statuses(connection)["first"].drawn == 2


def test_a_bug_in_recording_fails_no_decision(server, monkeypatch):
    monkeypatch.setattr(recorder, "new_id", None)
    assert "decision_id" not in decide(server)
    assert metric(server, "recorded_decisions_total", outcome="lost") == 1


def test_what_waits_for_the_disk_is_bounded_and_feedback_on_the_rest_says_so(server, monkeypatch):
    kept = decide(server)["decision_id"]
    with monkeypatch.context() as patch:
        patch.setattr(store, "MAX_PENDING_BYTES", -1)
        dropped = decide(server)["decision_id"]
    assert "could not store" in send(server, dropped, {"refund": True}, status=404)
    send(server, kept, {"refund": True})
    assert metric(server, "recorded_decisions_total", outcome="lost") == 1
