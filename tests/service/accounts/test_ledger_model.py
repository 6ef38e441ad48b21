"""Two servers on one database, against a plain model of what they should do."""

from collections import Counter
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from systemone.config.settings import AccountSettings
from systemone.protocol.errors import SystemOneError
from systemone.service.accounts.ledger import DAY, Attempt, Fail, Ledger, Reserve, Settle
from systemone.service.accounts.registry import set_account
from systemone.service.accounts.replays import REPLY_OVERHEAD, Receipts, RequestHashes
from systemone.service.storage.backends import SqliteDatabase
from systemone.service.storage.tables import ACCOUNTS

NAMES = {1: "first", 2: "second"}
DATABASE = SqliteDatabase(None, ACCOUNTS)
BODY_BYTES = 100
REPLIES_KEPT = 2
SETTINGS = AccountSettings(REPLIES_KEPT * (BODY_BYTES + REPLY_OVERHEAD), history_days=2)

servers = st.sampled_from([0, 1])
accounts = st.sampled_from([1, 1, 2])
BODIES = {RequestHashes.of(it): it for it in (b"a", b"b")}
running = precondition(lambda self: self.running)


def attempt(number, account, price=1, key=None, digest=b"a"):
    return Attempt(
        account=account,
        key="so_0",
        request_id=str(number),
        route="/",
        model="",
        questions=1,
        price=price,
        idempotency_key=key,
        hashes=RequestHashes.of(digest),
    )


def body_of(attempt):
    return attempt.request_id.encode().ljust(BODY_BYTES)


def settling(asked):
    return Settle(asked, body_of(asked), 1, 1)


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        # A batch is one transaction, so the two servers can share a connection.
        self.owner = DATABASE.connect()
        for name in NAMES.values():
            set_account(self.owner, name, credits=10)
        self.ledgers = [Ledger(SETTINGS) for _ in range(2)]
        self.now, self.count = 1e9, 0
        # The model.
        self.balance, self.spent = dict.fromkeys(NAMES, 10), Counter()
        self.running = []  # server, ticket, credits held
        self.paid = {}  # by account and key: digest and time
        self.replies = {}  # the same, oldest first: body

    def teardown(self):
        self.owner.close()

    def run(self, ledger, step):
        [result] = ledger.run(self.owner, [step], self.now)
        if isinstance(result, SystemOneError):
            return result.code
        return result and (result.body, result.charge, result.replayed)

    def run_without_a_commit(self, ledger, steps):
        with patch.object(Receipts, "save", side_effect=EOFError), pytest.raises(EOFError):
            ledger.run(self.owner, steps, self.now)

    def earlier(self, asked):
        """What the model answers from its memory, and whether the request is paid for."""
        name = (asked.account, asked.idempotency_key)
        digest, when = self.paid.get(name, (None, 0))
        if when <= self.now - DAY:
            return None, False
        if digest != asked.hashes:
            return "IDEMPOTENCY_CONFLICT", True
        return (self.replies[name], 0, True) if name in self.replies else None, True

    def free(self, server, account):
        held = sum(n for at, other, n in self.running if (at, other.account) == (server, account))
        return max(0, self.balance[account] - held)

    def take(self, index):
        server, asked, _ = self.running.pop(index % len(self.running))
        return self.ledgers[server], asked

    @rule(
        server=servers,
        account=accounts,
        price=st.integers(0, 6),
        key=st.sampled_from(["k", "k", "l", "m", None]),
        digest=st.sampled_from([b"a", b"a", b"b"]),
        answered=st.booleans(),
    )
    def ask(self, server, account, price, key, digest, answered):
        self.count += 1
        asked = attempt(self.count, account, price, key, digest)
        expected, paid = self.earlier(asked)
        holds = not paid and self.balance[account] is not None
        if holds and price > self.free(server, account):
            expected = "INSUFFICIENT_CREDITS"
        assert self.run(self.ledgers[server], Reserve(asked)) == expected
        if expected is None:
            self.running.append((server, asked, price if holds else 0))
            if answered:
                self.answer(-1)

    @running
    @rule()
    def retry_at_the_other_server(self):
        server, first, _ = self.running[-1]
        self.ask(
            1 - server,
            first.account,
            first.price,
            first.idempotency_key,
            BODIES[first.hashes],
            True,
        )

    @running
    @rule(index=st.integers(0, 5))
    def answer(self, index):
        ledger, asked = self.take(index)
        account, name = asked.account, (asked.account, asked.idempotency_key)
        expected, paid = self.earlier(asked)
        charge = 0 if paid else asked.price
        if expected is None and self.balance[account] is not None:
            if charge > self.balance[account]:
                expected = "INSUFFICIENT_CREDITS"
            else:
                self.balance[account] -= charge
        if expected is None:
            expected = (body_of(asked), charge, False)
            self.spent[account] += charge
            if asked.idempotency_key:
                if not paid:
                    self.paid[name] = (asked.hashes, self.now)
                self.replies.pop(name, None)
                self.replies[name] = body_of(asked)
                if len(self.replies) > REPLIES_KEPT:
                    [(largest, _)] = Counter(owner for owner, _ in self.replies).most_common(1)
                    del self.replies[next(it for it in self.replies if it[0] == largest)]
        assert self.run(ledger, settling(asked)) == expected

    @running
    @rule(index=st.integers(0, 5))
    def model_fails(self, index):
        ledger, asked = self.take(index)
        self.run(ledger, Fail(asked, "BACKEND_UNAVAILABLE", 1))

    @running
    @rule(index=st.integers(0, 5))
    def caller_hangs_up(self, index):
        self.take(index)[1].ended = True

    @running
    @rule(index=st.integers(0, 5))
    def commit_fails(self, index):
        ledger, asked = self.take(index)
        self.run_without_a_commit(ledger, [settling(asked)])

    @rule(server=servers)
    def die_before_a_commit(self, server):
        steps = [settling(asked) for at, asked, _ in self.running if at == server]
        self.run_without_a_commit(self.ledgers[server], steps)
        self.ledgers[server] = Ledger(SETTINGS)
        self.running = [each for each in self.running if each[0] != server]

    @rule(account=accounts, credits=st.none() | st.integers(0, 20))
    def grant(self, account, credits):
        set_account(self.owner, NAMES[account], credits=credits)
        self.balance[account] = credits

    @rule(seconds=st.sampled_from([1, DAY - 1, DAY]), pruned=st.booleans())
    def wait(self, seconds, pruned):
        self.now += seconds
        if pruned:
            self.ledgers[0].prune(self.owner, self.now)
            fresh = {name for name, (_, when) in self.paid.items() if when > self.now - DAY}
            self.replies = {name: body for name, body in self.replies.items() if name in fresh}

    @invariant()
    def each_server_holds_just_what_runs_there(self):
        for server, ledger in enumerate(self.ledgers):
            for account in (each for each in NAMES if self.balance[each] is not None):
                [refused] = ledger.run(self.owner, [Reserve(attempt(0, account, 1000))], self.now)
                assert refused.detail["available"] == self.free(server, account)

    @invariant()
    def a_repeat_would_get_what_it_should(self):
        for (account, key), (hashes, _) in self.paid.items():
            repeat = attempt(0, account, 0, key, BODIES[hashes])
            found = self.run(self.ledgers[0], Reserve(repeat))
            assert found == self.earlier(repeat)[0]

    @invariant()
    def the_database_agrees(self):
        def sql(statement):
            return self.owner.exec_driver_sql(statement).all()

        assert dict(sql("SELECT id, credits FROM accounts")) == self.balance
        spent = sql("SELECT account, sum(credits) FROM days GROUP BY account")
        assert Counter(dict(spent)) == self.spent
        stored = sql("SELECT account, idempotency_key FROM receipts WHERE size ORDER BY id")
        assert stored == [*self.replies]
        totals = dict(sql("SELECT account, bytes FROM reply_totals WHERE bytes"))
        assert totals == dict(sql("SELECT account, sum(size) FROM receipts WHERE size GROUP BY 1"))


TestLedgerMachine = LedgerMachine.TestCase
TestLedgerMachine.settings = settings(max_examples=50, stateful_step_count=50)
