import fcntl
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import Column, Text, inspect

from systemone.config.loading import data_folder
from systemone.config.settings import Settings
from systemone.service.accounts import ledger, replays
from systemone.service.accounts.registry import set_account
from systemone.service.feedback.labels import Access
from systemone.service.feedback.queue import QueuePage, latest_labels
from systemone.service.storage import backends
from systemone.service.storage.backends import SqliteDatabase
from systemone.service.storage.database import StorageError
from systemone.service.storage.tables import ACCOUNTS, DECISIONS
from tests.postgres import PASSWORD
from tests.servers import wait_until
from tests.service.accounts.owner import Owner, bearer

SAMPLES = Path(__file__).parent
SAMPLE_KEY = "so_a06bd8b214d5_a3fde63dba576ab84f5d46cc0faa3b1a65a6dc9ffa525d10"
SAMPLE_REQUEST = {"state": "It rains.", "questions": {"wet": {"type": "noul"}}}
COMMANDS = [
    ["keys", "create", "--account", "a"],
    ["keys", "list"],
    ["keys", "revoke", "so_000000000000"],
    ["accounts", "set", "a", "--credits", "1"],
    ["accounts", "list"],
    ["usage"],
]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def sample(owner):
    owner.data_dir.mkdir()
    shutil.copy(SAMPLES / "accounts-1.db", owner.path)


@pytest.mark.parametrize("version", range(1, ACCOUNTS.version + 1))
def test_accounts_of_each_version_are_served(owner, start_fake, monkeypatch, version):
    owner.data_dir.mkdir()
    shutil.copy(SAMPLES / f"accounts-{version}.db", owner.path)
    assert owner.sql("PRAGMA user_version") == [(version,)]
    monkeypatch.setattr(replays, "REPLAY_SECONDS", 100 * 365 * ledger.DAY)
    [account] = owner.listing("accounts", "list")
    assert account.items() >= {"name": "acme", "credits": 99, "rate": 120, "keys": 1}.items()
    assert [day["credits"] for day in owner.listing("usage", "--days", 36_500)] == [1]
    server = start_fake()
    replay = server.post(SAMPLE_REQUEST, **bearer(SAMPLE_KEY), idempotency_key="first")
    assert replay.headers["x-idempotency-replayed"] == "true"
    assert replay.headers["x-request-id"] == "sample"
    assert server.post(SAMPLE_REQUEST, **bearer(SAMPLE_KEY)).status_code == 200
    assert owner.balance() == 98
    [(size,)] = owner.sql("SELECT size FROM receipts WHERE account = 1")
    assert owner.sql("SELECT account, bytes FROM reply_totals") == [(1, size)]
    assert [day["credits"] for day in owner.listing("usage", "--days", 36_500)] in ([2], [1, 1])


@pytest.mark.parametrize("version", range(1, DECISIONS.version + 1))
def test_decisions_of_each_version_are_read(owner, version, tmp_path):
    owner.data_dir.mkdir()
    shutil.copy(SAMPLES / f"decisions-{version}.db", owner.data_dir / "decisions.db")
    assert owner.sql("PRAGMA user_version", schema=DECISIONS) == [(version,)]
    [status] = owner.listing("feedback", "status")
    assert status.items() >= {"question": "team", "drawn": 4, "audited": 3, "wrong": 3}.items()
    assert status["alarm"]
    owner.run("feedback", "export", export := tmp_path / "labels.csv")
    assert export.read_text().splitlines()[1].startswith("My invoice,shipping,dec_")
    with owner.database(DECISIONS).opened() as connection:
        labels = latest_labels(connection, Access(None, reviewer=True), QueuePage())
    assert [(it.label, it.audited) for it in labels] == [("shipping", True)] * 3
    options = owner.sql("SELECT answer, label FROM outcomes", schema=DECISIONS)
    assert options == [('"billing"', '"shipping"')] * 3
    counts = "SELECT labelled, count(*), sum(size) FROM decisions GROUP BY 1"
    assert owner.sql(counts, schema=DECISIONS) == [(0, 2, 1319), (1, 3, 2286)]
    owner.run("feedback", "delete", "--all")
    assert owner.sql("SELECT * FROM shares WHERE bytes", schema=DECISIONS) == []


@pytest.mark.parametrize("schema", [ACCOUNTS, DECISIONS], ids=lambda it: it.name)
def test_the_migrations_end_at_the_tables_of_a_new_database(schema, tmp_path):
    def layout(path):
        with SqliteDatabase(path, schema).opened(create=True) as connection:
            found = inspect(connection)
            assert not connection.exec_driver_sql(
                "SELECT * FROM sqlite_master WHERE type = 'trigger'"
            ).all()
            return {
                table: (
                    {
                        it["name"]: it["nullable"] and not it["primary_key"]
                        for it in found.get_columns(table)
                    },
                    {it["name"]: it["column_names"] for it in found.get_indexes(table)},
                )
                for table in found.get_table_names()
            }

    old = Path(shutil.copy(SAMPLES / f"{schema.name}-1.db", tmp_path))
    assert layout(old) == layout(tmp_path / "new.db")


@pytest.mark.usefixtures("sample")
def test_the_probe_fails_for_as_long_as_the_database_is_full(owner):
    with (database := owner.database()).opened() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        with pytest.raises(StorageError, match="full"), database.errors():
            ledger.probe(connection)
        connection.exec_driver_sql("PRAGMA max_page_count = 1000")
        ledger.probe(connection)
    assert owner.sql("SELECT * FROM write_probe") == []


@pytest.mark.usefixtures("sample")
def test_readyz_is_503_while_the_keys_cannot_be_read(owner, start_fake):
    server = start_fake()
    owner.sql("PRAGMA user_version = 99")
    wait_until(lambda: not server.ready())
    assert server.post(SAMPLE_REQUEST, **bearer(SAMPLE_KEY)).status_code == 503
    owner.sql(f"PRAGMA user_version = {ACCOUNTS.version}")
    wait_until(server.ready)


def test_a_later_migration_is_applied_once_and_whole(either_database, owner, monkeypatch):
    def add_note(op):
        op.add_column("accounts", Column("note", Text))
        op.execute("UPDATE accounts SET note = 'kept'")

    owner.key(credits=99)
    released = list(ACCOUNTS.migrations)
    monkeypatch.setattr(
        ACCOUNTS, "migrations", [*released, add_note, lambda op: op.drop_table("x")]
    )
    owner.refused("accounts", "list")
    monkeypatch.setattr(ACCOUNTS, "migrations", [*released, add_note])
    assert [owner.balance(), owner.balance()] == [99, 99]
    assert owner.sql("SELECT note FROM accounts") == [("kept",)]
    monkeypatch.setattr(ACCOUNTS, "migrations", released)
    assert "upgrade systemone" in owner.refused("accounts", "list")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 99", "upgrade systemone"),
        ("PRAGMA application_id = 7", "another program's database"),
        (None, "restore it from a backup"),
    ],
)
@pytest.mark.usefixtures("sample")
def test_a_file_that_is_not_understood_is_refused_untouched(owner, start_fake, statement, message):
    if statement:
        owner.sql(statement)
    else:
        owner.path.write_text("accounts\n" * 100)
    before = files(owner.data_dir)
    for command in [*COMMANDS, ["backup", owner.data_dir / "copy.db"]]:
        assert message in owner.refused(*command)
    with pytest.raises(StorageError, match=message):
        start_fake()
    assert files(owner.data_dir) == before


def test_the_database_s_own_path_is_not_taken_for_a_folder_without_keys(owner, start_fake):
    owner.key()
    with pytest.raises(StorageError, match="is a file; give --data-dir a folder"):
        start_fake({"data_dir": str(owner.path)})


def test_only_its_user_can_read_it_and_no_key_is_in_it(owner, start_fake):
    key = owner.key()
    assert start_fake().post(**bearer(key), idempotency_key="a").status_code == 200
    assert owner.data_dir.stat().st_mode & 0o777 == 0o700
    assert [path.stat().st_mode & 0o777 for path in owner.data_dir.glob("systemone.db*")] == [
        0o600
    ] * 3
    secret = key.rpartition("_")[2].encode()
    assert secret not in owner.path.read_bytes() + Path(f"{owner.path}-wal").read_bytes()


@pytest.mark.parametrize(
    ("xdg", "folder"), [("/srv/data", "/srv/data"), ("", "/home/a/.local/share"), ("b", None)]
)
def test_the_default_folder_follows_xdg(monkeypatch, xdg, folder):
    monkeypatch.setenv("HOME", "/home/a")
    monkeypatch.setenv("XDG_DATA_HOME", xdg)
    assert data_folder(Settings()) == Path(folder or "/home/a/.local/share", "systemone")


def test_programs_that_start_together_make_one_database(either_database, tmp_path):
    folder = tmp_path / "data #1?mode=ro 100% é"

    def make(number):
        with Owner(folder).database().opened(create=True) as connection:
            return set_account(connection, f"team {number}")[0]

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(make, range(8))) == list(range(1, 9))


def test_a_full_disk_is_named(tmp_path):
    def fill():
        with Owner(tmp_path).database().opened(create=True) as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 1")
            for number in range(1000):
                set_account(connection, str(number))

    with pytest.raises(StorageError, match="disk is full; free some space") as raised:
        fill()
    assert isinstance(raised.value.__cause__, sqlite3.OperationalError)
    assert str(tmp_path) not in raised.value.for_client().message


def test_no_commit_overlaps_a_checkpoint(owner, monkeypatch):
    """SQLite checkpoints inside COMMIT, once its own lock is free."""

    def check_held(statement):
        if statement == "COMMIT" or "wal_checkpoint" in statement:
            with open(f"{owner.path}-wal") as log, pytest.raises(BlockingIOError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held.append(statement)

    held, database = [], owner.database()
    monkeypatch.setattr(backends, "BUSY_SECONDS", 0.05)
    with database.opened(create=True) as connection:
        connection.connection.driver_connection.set_trace_callback(check_held)
        set_account(connection, "acme")
        database.erase_deleted(connection)
        assert len(held) == 2
        with open(f"{owner.path}-wal") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            assert "locked" in owner.refused("accounts", "set", "other")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgres://owner:{password}@127.0.0.1:{port}/missing", '"missing" does not exist'),
        (
            "postgresql://127.0.0.1:{port}/x?user=stranger&password={password}",
            '"stranger" does not',
        ),
        ("postgresql://owner:a@{password}@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://owner:{password}/a@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://owner:{password}%zz@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("mysql://owner:{password}@127.0.0.1:{port}/postgres", "write it as postgresql://"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(postgres, owner, monkeypatch, url, cause):
    monkeypatch.setenv("SYSTEMONE_DATABASE_URL", url.format(password=PASSWORD, port=postgres.port))
    message = owner.refused("keys", "list")
    assert cause in message
    assert PASSWORD not in message


def test_another_program_s_tables_are_left_alone(on_postgres, owner):
    owner.sql("CREATE TABLE sessions (theirs TEXT)")
    assert "a database of its own" in owner.refused("keys", "list")
    assert owner.sql("SELECT to_regclass('accounts')") == [(None,)]


def test_without_its_driver_the_extra_is_named(owner, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.setenv("SYSTEMONE_DATABASE_URL", "postgresql:///unused")
    assert "systemone[postgres]" in owner.refused("keys", "list")


def test_a_client_loads_no_database_library_and_a_new_server_only_one(tmp_path):
    program = f"""
import sys, systemone.sdk.api, systemone.cli.batch
assert "sqlalchemy" not in sys.modules
from tests.servers import FakeServer
server = FakeServer({{"data_dir": {str(tmp_path)!r}}})
server.post(), server.close()
assert server.app.decisions.written == 1
assert not {{"alembic", "psycopg", "cryptography"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=SAMPLES.parents[2])
