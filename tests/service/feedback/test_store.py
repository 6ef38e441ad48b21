import contextlib
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from systemone.config.settings import Settings
from systemone.service.accounts.ledger import ANONYMOUS
from systemone.service.feedback import recorder, store
from systemone.service.feedback.access import Access
from systemone.service.feedback.queue import QueuePage, latest_labels
from systemone.service.feedback.retention import DAY
from systemone.service.feedback.schema import MIGRATIONS, decisions_database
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
    script.open()
    script.close()
    assert recorded(server, old.id).status_code == 200


def test_a_damaged_file_fails_feedback_but_no_decision(start_fake, tmp_path):
    (path := tmp_path / "data/decisions.db").parent.mkdir()
    path.write_text("decisions\n" * 100)
    server = start_fake()
    message = send(server, decide(server)["decision_id"], {"refund": True}, status=503)
    assert "not a database" in message
    assert str(tmp_path) not in message
    assert server.ready()
    assert metric(server, "recorded_decisions_total", outcome="lost") == 1
    path.unlink()
    send(server, decide(server)["decision_id"], {"refund": True})


def test_a_locked_file_holds_up_no_decision_and_loses_none(server, tmp_path):
    send(server, decide(server)["decision_id"], {"refund": True})
    with contextlib.closing(sqlite3.connect(tmp_path / "data/decisions.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(5):
            decide(server)
        assert metric(server, "recorded_decisions_total", outcome="stored") == 1
    wait_until(lambda: metric(server, "recorded_decisions_total", outcome="stored") == 6)


def test_a_bug_in_recording_fails_no_decision(server, monkeypatch):
    monkeypatch.setattr(recorder, "new_id", None)
    assert "decision_id" not in decide(server)
    assert metric(server, "recorded_decisions_total", outcome="lost") == 1


def test_what_waits_for_the_disk_is_bounded(tmp_path):
    waiting = store.DecisionStore(Settings(data_dir=str(tmp_path)))
    for _ in range(10):
        waiting.add(record(), store.MAX_PENDING_BYTES // 4)
    waiting.open()
    waiting.close()
    assert (waiting.written, waiting.dropped) == (4, 6)


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_database_of_each_version_is_read(owner, version):
    owner.data_dir.mkdir()
    sample = Path(__file__).with_name(f"version-{version}.db")
    shutil.copy(sample, owner.data_dir / "decisions.db")
    [status] = owner.listing("feedback", "status")
    assert status.items() >= {"question": "team", "drawn": 4, "audited": 3, "wrong": 3}.items()
    assert status["alarm"]
    owner.run("feedback", "export", "labels.csv")
    assert Path("labels.csv").read_text().splitlines()[1].startswith("My invoice,shipping,dec_")
    with decisions_database(owner.data_dir).opened() as connection:
        labels = latest_labels(connection, Access(None, reviewer=True), QueuePage())
    assert [(it.label, it.audited) for it in labels] == [("shipping", True)] * 3
