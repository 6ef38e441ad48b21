import hashlib
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from systemone.config.settings import AccountSettings
from systemone.service.accounts import database, ledger
from systemone.service.accounts.database import Database, StorageError
from systemone.service.accounts.migrations import MIGRATIONS
from systemone.service.accounts.registry import ensure_account, set_account
from tests.servers import wait_until
from tests.service.accounts.owner import bearer

SAMPLE = Path(__file__).with_name("version-1.db")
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
    shutil.copy(SAMPLE, owner.path)


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_database_of_each_version_is_served(owner, start_fake, monkeypatch, version):
    owner.data_dir.mkdir()
    shutil.copy(SAMPLE.with_name(f"version-{version}.db"), owner.path)
    assert owner.sql("PRAGMA user_version") == [(version,)]
    monkeypatch.setattr(ledger, "REPLAY_SECONDS", 100 * 365 * ledger.DAY)
    [account] = owner.listing("accounts", "list")
    assert account.items() >= {"name": "acme", "credits": 99, "rate": 120, "keys": 1}.items()
    assert [day["credits"] for day in owner.listing("usage", "--days", 36_500)] == [1]
    server = start_fake()
    replay = server.post(SAMPLE_REQUEST, **bearer(SAMPLE_KEY), idempotency_key="first")
    assert replay.headers["x-idempotency-replayed"] == "true"
    assert replay.headers["x-request-id"] == "sample"
    assert server.post(SAMPLE_REQUEST, **bearer(SAMPLE_KEY)).status_code == 200
    assert owner.balance() == 98
    [(size,)] = owner.sql("SELECT size FROM replies WHERE account = 1")
    assert owner.sql("SELECT account, bytes FROM reply_totals") == [(1, size)]


@pytest.mark.usefixtures("sample")
def test_the_probe_fails_for_as_long_as_the_database_is_full(owner):
    with Database(owner.data_dir).opened() as connection:
        probed = ledger.Ledger(connection, AccountSettings())
        connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError, match="full"):
            probed.probe()
        connection.execute("PRAGMA max_page_count = 1000")
        probed.probe()
    assert owner.sql("SELECT * FROM write_probe") == []


@pytest.mark.usefixtures("sample")
def test_readyz_is_503_while_the_keys_cannot_be_read(owner, start_fake):
    server = start_fake()
    owner.sql("PRAGMA user_version = 99")
    wait_until(lambda: not server.ready())
    assert server.post(SAMPLE_REQUEST, **bearer(SAMPLE_KEY)).status_code == 503
    owner.sql(f"PRAGMA user_version = {len(MIGRATIONS)}")
    wait_until(server.ready)


def test_a_released_migration_never_changes():
    assert hashlib.sha256("".join(MIGRATIONS[0]).encode()).hexdigest()[:16] == "3bc03f4478123e5a"


@pytest.mark.usefixtures("sample")
def test_a_later_migration_is_applied_once_and_whole(owner, monkeypatch):
    later = ["ALTER TABLE accounts ADD COLUMN note TEXT", "UPDATE accounts SET note = 'kept'"]
    monkeypatch.setattr(database, "MIGRATIONS", [*MIGRATIONS, [*later, "SELECT nothing_here"]])
    owner.refused("accounts", "list")
    assert owner.sql("PRAGMA user_version") == [(1,)]
    monkeypatch.setattr(database, "MIGRATIONS", [*MIGRATIONS, later])
    assert [owner.balance(), owner.balance()] == [99, 99]
    assert owner.sql("SELECT note FROM accounts") == [("kept",)]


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
    assert Database(None).path == Path(folder or "/home/a/.local/share", "systemone/systemone.db")


def test_programs_that_start_together_make_one_database(tmp_path):
    folder = tmp_path / "data #1?mode=ro 100% é"

    def make(number):
        with Database(folder).opened(create=True) as connection:
            return set_account(connection, f"team {number}")[0]

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(make, range(8))) == list(range(1, 9))


def test_a_full_disk_is_named(tmp_path):
    def fill():
        with Database(tmp_path).opened(create=True) as connection:
            connection.execute("PRAGMA max_page_count = 1")
            for number in range(1000):
                ensure_account(connection, str(number))

    with pytest.raises(StorageError, match="disk is full; free some space") as raised:
        fill()
    assert isinstance(raised.value.__cause__, sqlite3.OperationalError)
    assert str(tmp_path) not in raised.value.for_client().message
