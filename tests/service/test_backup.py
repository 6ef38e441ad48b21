import contextlib
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from systemone import SetupError
from systemone.service.accounts import replays
from systemone.service.feedback.store import write_records
from systemone.service.storage.bulk import stream_rows
from systemone.service.storage.database import reading
from systemone.service.storage.tables import ACCOUNTS, DECISIONS, states
from tests.servers import TICKET, wait_until
from tests.service.accounts.conftest import owner  # noqa: F401
from tests.service.accounts.owner import Owner, bearer
from tests.service.feedback.calls import decide, recorded, send
from tests.service.feedback.records import record
from tests.service.storage.test_database import SAMPLE_KEY, SAMPLE_REQUEST, SAMPLES, files

# ruff: noqa: F811


def rows(owner):
    """Of every table, but for what each database numbers or counts by itself."""
    found = {}
    for schema in (ACCOUNTS, DECISIONS):
        with owner.database(schema).opened() as connection:
            for name, table in schema.tables.tables.items():
                kept = select(*(it for it in table.c if it.autoincrement is not True))
                found[name] = sorted(connection.execute(kept), key=repr)
    return found | {"counters": None}


def test_a_backup_taken_under_load_balances_and_serves(owner, start_fake, tmp_path):
    key, copy = bearer(owner.key(credits=3_000_000)), Owner(tmp_path / "copy")
    server, done = start_fake(), []

    def ask():
        while not done:
            assert server.post(**key).status_code == 200

    with ThreadPoolExecutor(1) as client:
        asking = client.submit(ask)
        try:
            wait_until(lambda: owner.balance() < 3_000_000)
            owner.run("backup", f"{copy.data_dir}/")
        finally:
            done.append(True)
        asking.result()
    assert [path.stat().st_mode & 0o777 for path in copy.data_dir.iterdir()] == [0o600] * 2
    [(spent,)] = copy.sql("SELECT sum(credits) FROM requests")
    assert copy.balance() == 3_000_000 - spent
    assert start_fake({"data_dir": str(copy.data_dir)}).post(**key).status_code == 200


def test_a_backup_replaces_a_file_only_when_told_and_never_the_database(owner, tmp_path):
    owner.key()
    (target := tmp_path / "notes.txt").write_text("mine")
    assert "--force" in owner.refused("backup", target)
    assert target.read_text() == "mine"
    owner.run("backup", target, "--force")
    assert target.read_bytes().startswith(b"SQLite")
    (tmp_path / "link").symlink_to(owner.data_dir)
    assert "the database itself" in owner.refused("backup", tmp_path / "link", "--force")
    assert str(target) in owner.refused("backup", target / "inside.db")


def test_a_backup_has_the_labels_but_no_other_state_or_reply(
    either_database, owner, start_fake, tmp_path
):
    key, server = owner.key(credits=100), start_fake({"feedback.store_states": True})
    unlabelled = server.post({**TICKET, "state": "Ada's card"}, **bearer(key), idempotency_key="a")
    id = decide(server, "Bob's parcel", key=key)["decision_id"]
    send(server, id, {"team": "shipping"}, key)
    server.close()
    (copy := tmp_path / "backups/monday.db").parent.mkdir()
    owner.run("backup", copy)
    stored = b"".join(files(copy.parent).values())
    assert sorted(files(copy.parent)) == ["monday-decisions.db", "monday.db"]
    assert (b"Bob's" in stored, b"Ada's" in stored) == (True, False)

    owner.run("feedback", "delete", "--all")
    assert "has accounts already; pass --force" in owner.refused("restore", copy)
    owner.run("restore", copy, "--force")
    assert owner.sql("SELECT idempotency_key, body FROM receipts") == [("a", None)]
    server = start_fake()
    shown = recorded(server, id, key).json()
    assert (shown["state"], shown["labels"]["team"]["label"]) == ("Bob's parcel", "shipping")
    again = server.post({**TICKET, "state": "Ada's card"}, **bearer(key), idempotency_key="a")
    assert (again.json()["answers"], owner.balance()) == (unlabelled.json()["answers"], 94)


def test_with_keys_off_the_labels_are_backed_up_and_never_turn_keys_off(owner, server, tmp_path):
    send(server, decide(server)["decision_id"], {"refund": True})
    server.close()
    owner.run("backup", f"{tmp_path}/copy/")
    assert not owner.path.exists()
    owner.run("feedback", "delete", "--all")
    owner.key()
    owner.run("restore", tmp_path / "copy", "--force")
    assert len(owner.listing("keys", "list")) == len(rows(owner)["labels"]) == 1


def test_a_restore_revives_no_revoked_key(either_database, owner, tmp_path):
    leaked, _ = owner.key(), owner.key()
    owner.run("backup", copy := tmp_path / "copy.db")
    owner.run("keys", "revoke", leaked)
    owner.run("restore", copy, "--force")
    assert [bool(it["revoked"]) for it in owner.listing("keys", "list")] == [True, False]


def test_nor_does_a_copy_that_is_put_in_the_file_s_place(owner, start_fake, tmp_path):
    keys = [owner.key(), owner.key()]
    shutil.copy(owner.path, tmp_path / "copy.db")
    owner.run("keys", "revoke", keys[0])
    shutil.copy(tmp_path / "copy.db", owner.path)
    server = start_fake()
    assert [server.post(**bearer(key)).status_code for key in keys] == [401, 200]


def test_a_restore_lifts_no_alarm(either_database, owner, tmp_path):
    (old := Owner(tmp_path / "old")).data_dir.mkdir()
    shutil.copy(SAMPLES / "decisions-3.db", old.data_dir / "decisions.db")
    owner.run("restore", old.data_dir)
    before = rows(owner)
    with contextlib.closing(sqlite3.connect(old.data_dir / "decisions.db")) as earlier:
        earlier.executescript("UPDATE heads SET alarm = NULL, audited = 0; DELETE FROM outcomes")
    owner.run("restore", old.data_dir, "--force")
    assert owner.listing("feedback", "status")[0]["alarm"]
    assert rows(owner) == before


def test_a_lost_file_is_restored_without_losing_later_labels(owner, start_fake, tmp_path):
    key = owner.key()
    owner.run("backup", copy := tmp_path / "copy.db")
    send(server := start_fake(), decide(server, key=key)["decision_id"], {"refund": True}, key)
    server.close()
    owner.path.unlink()
    assert "decisions.db stays as it is" in owner.attempt("restore", copy).stderr
    assert len(owner.listing("keys", "list")) == len(rows(owner)["labels"]) == 1


@pytest.mark.parametrize(
    ("sample", "file", "noun"),
    [("accounts-3.db", "systemone.db", "keys"), ("decisions-2.db", "decisions.db", "alarms")],
)
def test_no_server_leaves_keys_or_alarms_behind(on_postgres, owner, start_fake, sample, file, noun):
    owner.data_dir.mkdir()
    shutil.copy(SAMPLES / sample, owner.data_dir / file)
    with pytest.raises(SetupError, match=f"has {noun}, which postgresql.*systemone restore"):
        start_fake()
    assert files(owner.data_dir) == {file: (SAMPLES / sample).read_bytes()}
    owner.run("restore", owner.data_dir)
    assert start_fake().ready()


def test_long_states_are_copied_a_few_at_a_time(either_database, owner):
    with owner.database(DECISIONS).opened(create=True) as connection:
        write_records(connection, [record(state="x" * 10**6) for _ in range(7)], 0)
        with reading(connection):
            assert [len(it) for it in stream_rows(connection, select(states))] == [5, 2]


def test_what_is_no_backup_replaces_nothing(owner, tmp_path):
    owner.key()
    (tmp_path / "notes.db").write_text("mine" * 100)
    owner.run("backup", tmp_path / "copy.db")
    (tmp_path / "empty.db").touch()
    for source, cause in {
        tmp_path / "missing": "neither a backup nor a data folder",
        tmp_path / "notes.db": "not a database",
        tmp_path / "empty.db": "is empty",
        tmp_path / "copy-decisions.db": "has no accounts",
        owner.data_dir: "is the database itself",
    }.items():
        assert cause in owner.refused("restore", source, "--force")
    assert len(owner.listing("keys", "list")) == 1


def test_a_released_data_folder_moves_to_postgresql_whole(
    owner, start_fake, postgres, monkeypatch, tmp_path
):
    monkeypatch.setattr(replays, "REPLAY_SECONDS", 100 * 365 * 86_400)
    owner.data_dir.mkdir()
    shutil.copy(SAMPLES / "accounts-3.db", owner.path)
    shutil.copy(SAMPLES / "decisions-1.db", owner.data_dir / "decisions.db")
    shutil.copytree(owner.data_dir, old := tmp_path / "old")
    expected, before = rows(owner), files(old)

    monkeypatch.setenv("SYSTEMONE_DATABASE_URL", postgres.new_url())
    assert (
        "accounts 1, keys 2, requests 1, decisions 5, labels 3"
        in owner.attempt("restore", old).stderr
    )
    assert rows(owner) == expected
    assert files(old) == before
    server = start_fake()
    replay = server.post(SAMPLE_REQUEST, **bearer(SAMPLE_KEY), idempotency_key="first")
    assert replay.headers["x-request-id"] == "sample"
    assert server.post(SAMPLE_REQUEST, **bearer(owner.key("new")), idempotency_key="b").is_success


def test_replies_that_were_stored_with_keys_off_move_too(owner, start_fake, postgres, monkeypatch):
    first = (server := start_fake()).post(idempotency_key="a")
    monkeypatch.setenv("SYSTEMONE_DATABASE_URL", postgres.new_url())
    assert f"the server on {server.url} still uses it" in owner.refused("restore", owner.data_dir)
    server.close()
    owner.run("restore", owner.data_dir)
    assert start_fake().post(idempotency_key="a").content == first.content
    assert owner.sql("SELECT bytes FROM reply_totals") == owner.sql("SELECT size FROM receipts")
