"""Three replicas on one PostgreSQL, under load, while they and the database are killed.

    python -m tests.replicas [--rounds N] [--seed N]

Each round kills a replica and then the database, at random moments. It fails unless credits are
exact, a repeated request is charged once, and every acknowledged label is there.
"""

import contextlib
import itertools
import os
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import click
import httpx2

from tests.postgres import PASSWORD, Postgres
from tests.servers import TICKET, ProcessServer, wait_until
from tests.service.accounts.owner import Owner, bearer

REPLICAS = 3
CLIENTS = 12
PRICE = 3
BALANCE = 10**9
TEAMS = list(TICKET["questions"]["team"]["criteria"])


class Cluster:
    """It takes the database from SYSTEMONE_DATABASE_URL."""

    def __init__(self, folder, postgres, seed=0):
        self._folder, self._postgres, self._random = folder, postgres, random.Random(seed)
        self.owner = Owner(folder / "owner")
        self._key = bearer(self.owner.key(credits=BALANCE, rate=BALANCE))
        self._numbers, self._stopping = itertools.count(), threading.Event()
        # By request id: the reply, with an Idempotency-Key and without.
        self.keyed, self.plain = {}, {}
        # Requests with no Idempotency-Key whose replica was killed before it could answer.
        self.cut_off = set()
        self.labels = {}
        self.events = Counter()
        self.replicas = [self._start(number) for number in range(REPLICAS)]
        wait_until(lambda: all(it.ready() for it in self.replicas))

    def close(self):
        self._stopping.set()
        for replica in self.replicas:
            replica.close()

    def run(self, rounds):
        with ThreadPoolExecutor(CLIENTS) as pool:
            self._clients = [pool.submit(self._work) for _ in range(CLIENTS)]
            try:
                for _ in range(rounds):
                    self._wait_for_labels()
                    self._kill_a_replica()
                    self._wait_for_labels()
                    self._kill_the_database()
                self._wait_for_labels()
            finally:
                self._stopping.set()
        for client in self._clients:
            client.result()

    def check(self):
        sql, answered = self.owner.sql, {*self.keyed, *self.plain}
        paid = Counter(id for (id,) in sql("SELECT request_id FROM requests WHERE credits > 0"))
        assert max(paid.values()) == 1
        assert answered <= set(paid) <= answered | self.cut_off
        assert self.owner.balance() == BALANCE - PRICE * len(paid)
        assert sql("SELECT sum(credits) FROM days") == [(PRICE * len(paid),)]
        saved = dict(sql("SELECT decision, option FROM labels"))
        assert {id: TEAMS[saved[id]] for id in self.labels} == self.labels
        assert all(PASSWORD not in it.log and "Traceback" not in it.log for it in self.replicas)

    def _start(self, number):
        """Replicas share no folder."""
        flags = ("--data-dir", self._folder / f"replica-{number}")
        return ProcessServer(self._folder, *flags, instant=True, wait=False)

    def _kill_a_replica(self):
        (killed := self.replicas[number := self._random.randrange(REPLICAS)]).process.kill()
        killed.process.wait()
        self.replicas[number] = self._start(number)
        wait_until(self.replicas[number].ready)

    def _kill_the_database(self):
        self._postgres.kill()
        wait_until(lambda: not any(it.ready() for it in self.replicas))
        for replica in self.replicas:
            error = (reply := replica.post(**self._key)).json()["error"]
            assert (reply.status_code, "retry-after" in reply.headers) == (503, True)
            assert "cannot use its database (there is no connection to it)" in error["message"]
            assert replica.http.get("/healthz").is_success
        self._postgres.start()
        started = time.monotonic()
        wait_until(lambda: all(it.ready() for it in self.replicas))
        resumed = round((time.monotonic() - started) * 1000)
        self.events["longest ms to resume"] = max(self.events["longest ms to resume"], resumed)

    def _wait_for_labels(self):
        enough = len(self.labels) + self._random.randrange(20, 40)
        wait_until(lambda: len(self.labels) >= enough or any(it.done() for it in self._clients))

    def _work(self):
        while not self._stopping.is_set():
            name = f"job-{next(self._numbers)}"
            self._ask_once(f"{name}-plain")
            self._label(self._ask_until_answered(name)["decision_id"])

    def _ask_once(self, name):
        reply = self._post("/v1/systemone", TICKET, {"x-request-id": name})
        if reply is None:
            self.cut_off.add(name)
        elif reply.is_success:
            self.plain[name] = reply

    def _ask_until_answered(self, name):
        headers = {"x-request-id": name, "idempotency-key": name}
        first, again = (self._retry("/v1/systemone", TICKET, headers) for _ in range(2))
        assert (again.content, again.headers["x-system-one-credits"]) == (first.content, "0")
        self.keyed[name] = first
        return first.json()

    def _label(self, id):
        body = {"decision_id": id, "labels": {"team": (team := self._random.choice(TEAMS))}}
        if self._retry("/v1/feedback", body, {}, lost=404).is_success:
            self.labels[id] = team
        else:  # its replica was killed before it had written the decision
            self.events["decisions lost with a replica"] += 1

    def _retry(self, path, body, headers, lost=None):
        while (reply := self._post(path, body, headers, lost)) is None or reply.status_code == 503:
            time.sleep(0.05)
        return reply

    def _post(self, path, body, headers, lost=None):
        """To any replica. None if that did not answer."""
        try:
            http = self._random.choice(self.replicas).http
            reply = http.post(path, json=body, headers=self._key | headers)
        except httpx2.TransportError:
            self.events["no answer"] += 1
            return None
        assert reply.status_code in (200, 503, lost), reply.text
        self.events[reply.status_code] += 1
        return reply


@click.command()
@click.option("--rounds", default=20, show_default=True)
@click.option("--seed", default=0)
def main(rounds, seed):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Postgres()) as postgres,
        patch.dict(os.environ, SYSTEMONE_DATABASE_URL=postgres.url),
        contextlib.closing(Cluster(Path(folder), postgres, seed)) as cluster,
    ):
        cluster.run(rounds)
        cluster.check()
        refunded = "SELECT count(*) FROM requests WHERE code = 'OVERLOADED' AND model != ''"
        click.echo(
            f"{len(cluster.keyed):,} requests with an Idempotency-Key, {len(cluster.plain):,} "
            f"without, {len(cluster.labels):,} labels, {cluster.owner.sql(refunded)[0][0]} "
            f"refunded or refused late. {dict(cluster.events)}"
        )


if __name__ == "__main__":
    main()
