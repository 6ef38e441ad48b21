"""Several servers on a real PostgreSQL."""

import contextlib
import signal

import pytest

from systemone.service.storage import backends, worker
from systemone.service.storage.database import StorageError, writing
from tests.fit.training.conftest import engines, trained_once, triage  # noqa: F401
from tests.replicas import Cluster
from tests.server.envelope import refusal
from tests.servers import wait_until
from tests.service.accounts.owner import bearer
from tests.service.feedback.test_recorder import AUDIT_ALL, details, label_wrong

pytestmark = pytest.mark.usefixtures("on_postgres")


def test_killing_replicas_and_the_database_loses_no_credit_and_no_label(postgres, tmp_path):
    with contextlib.closing(Cluster(tmp_path, postgres)) as cluster:
        cluster.run(rounds=1)
        cluster.check()
        assert len(cluster.labels) >= 60


def test_a_rate_limit_holds_across_replicas(owner, start_fake):
    key, replicas = bearer(owner.key(rate=4)), [start_fake() for _ in range(3)]
    replies = [replica.post(**key) for replica in replicas * 2]
    assert [reply.status_code for reply in replies] == [200] * 4 + [429] * 2
    assert [reply.headers["x-ratelimit-remaining"] for reply in replies] == list("321000")


def test_an_alarm_suspends_every_replica_and_one_that_starts_later(start_fake, triage, tmp_path):  # noqa: F811
    def start(name):
        return start_fake({"classifier": [triage], "data_dir": str(tmp_path / name), **AUDIT_ALL})

    first, second = start("first"), start("second")
    for _ in range(4):
        details(first)
    label_wrong(first)
    wait_until(lambda: details(second)["team"].get("suspended"))
    assert details(start("third"))["team"]["suspended"]
    assert not list(tmp_path.glob("*/*.db"))


def test_a_charge_whose_commit_was_not_confirmed_is_refunded(
    owner, start_fake, postgres, monkeypatch
):
    key, server = bearer(owner.key(credits=30)), start_fake()
    assert server.post(**key).is_success
    commit = backends.transaction

    @contextlib.contextmanager
    def commit_and_lose_the_connection(connection, begin):
        monkeypatch.setattr(backends, "transaction", commit)
        with commit(connection, begin):
            yield
        assert owner.balance() == 24
        connection.exec_driver_sql("SELECT pg_terminate_backend(pg_backend_pid())")

    wait_until(lambda: server.app.decisions.written)
    monkeypatch.setattr(server.app.decisions, "add", lambda record: None)
    monkeypatch.setattr(server.app.decisions, "_expire", lambda: None)
    monkeypatch.setattr(backends, "transaction", commit_and_lose_the_connection)
    assert "cannot use its database" in refusal(server.post(**key), 503)
    wait_until(server.ready)
    assert owner.balance() == 27


def test_a_database_that_hangs_gets_an_error_in_time_and_no_charge(
    owner, start_fake, postgres, monkeypatch
):
    key, server = bearer(owner.key(credits=30)), start_fake()
    assert server.post(**key).is_success
    processes = postgres.processes()
    with monkeypatch.context() as patch:
        patch.setattr(worker, "STALL_SECONDS", 0.3)
        try:
            for process in processes:
                process.send_signal(signal.SIGSTOP)
            assert "does not answer" in refusal(server.post(**key), 503)
            wait_until(lambda: not server.ready())
        finally:
            for process in processes:
                process.send_signal(signal.SIGCONT)
    wait_until(lambda: server.post(**key).is_success)
    wait_until(lambda: owner.balance() == 24)


def test_a_replica_that_hangs_with_the_lock_stops_no_other(owner, start_fake, monkeypatch):
    key, server = bearer(owner.key(credits=30)), start_fake()
    monkeypatch.setattr(backends, "BUSY_SECONDS", 1)
    with pytest.raises(StorageError), owner.database().opened() as hung, writing(hung):
        assert server.post(**key).is_success
    assert owner.balance() == 27
