"""Real processes, killed and starved of disk."""

import itertools
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.server.envelope import refusal
from tests.servers import wait_until
from tests.service.accounts.owner import bearer

PRICE = 3
BALANCE = 30_000
CLIENTS = 8


@pytest.fixture
def start(owner, start_process):
    return lambda: start_process("--data-dir", owner.data_dir, instant=True)


def test_no_kill_loses_a_charge_or_doubles_one(owner, start):
    key = bearer(owner.key(credits=BALANCE))
    numbers, answered, cut_off = itertools.count(), {}, []
    counting = threading.Lock()

    def ask_until_killed(server, after):
        while True:
            name = f"job-{next(numbers)}"
            try:
                reply = server.post(**key, idempotency_key=name, x_request_id=name)
            except httpx2.TransportError:
                return cut_off.append(name)
            assert reply.headers["x-system-one-credits"] == str(PRICE)
            with counting:
                answered[name] = reply.content
                if len(answered) == after:
                    server.process.kill()

    for more in (1, 17, 60):
        server, after = start(), len(answered) + more
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(ask_until_killed, [server] * CLIENTS, [after] * CLIENTS))
        server.process.wait()
        paid = {name for (name,) in owner.sql("SELECT request_id FROM requests")}
        assert set(answered) <= paid <= {*answered, *cut_off}
        assert owner.balance() == BALANCE - PRICE * len(paid)

    # With just enough for those not paid yet, a reservation that had stayed would refuse one.
    owner.run("accounts", "set", "acme", "--credits", PRICE * len(set(cut_off) - paid))
    server = start()
    for name in [*cut_off, *answered]:
        reply = server.post(**key, idempotency_key=name)
        assert reply.status_code == 200
        assert reply.headers["x-system-one-credits"] == ("0" if name in paid else str(PRICE))
        assert reply.content == answered.get(name, reply.content)
    assert owner.balance() == 0
    assert owner.sql("PRAGMA integrity_check") == [("ok",)]


def test_a_disk_that_takes_no_more_refuses_requests_until_it_does(owner, start):
    key = bearer(owner.key(credits=BALANCE))
    server = start()

    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_files(300_000)
    replies = [server.post(**key, idempotency_key=str(number)) for number in range(20)]
    answered = sum(reply.status_code == 200 for reply in replies)
    assert 0 < answered < 20
    for reply in replies[answered:]:
        assert "cannot use its database" in refusal(reply, 503)
        assert reply.headers["x-system-one-credits"] == "0"
    assert "is not full" in server.wait_for_log("cannot be recorded.*")[0]
    assert owner.balance() == BALANCE - PRICE * answered
    assert server.post(**key, idempotency_key="0").content == replies[0].content
    assert not server.ready()
    assert server.http.get("/healthz").status_code == 200

    # A load balancer sends nothing while /readyz is 503, so the server must notice by itself.
    limit_files(resource.RLIM_INFINITY)
    wait_until(server.ready)
    for number in range(20):
        assert server.post(**key, idempotency_key=str(number)).status_code == 200
    assert owner.balance() == BALANCE - PRICE * 20
    assert owner.sql("PRAGMA integrity_check") == [("ok",)]
