"""Two servers on one database, against a plain model of what they should do."""

import tempfile
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from systemone.config.settings import AccountSettings
from systemone.protocol.errors import SystemOneError
from systemone.service.accounts.database import Database
from systemone.service.accounts.ledger import DAY, REPLY_OVERHEAD, Attempt, Ledger
from systemone.service.accounts.registry import set_account

NAMES = {1: "first", 2: "second"}
BODY_BYTES = 100
REPLIES_KEPT = 2
SETTINGS = AccountSettings(REPLIES_KEPT * (BODY_BYTES + REPLY_OVERHEAD), history_days=2)

servers = st.sampled_from([0, 1])
accounts = st.sampled_from([1, 1, 2])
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
        digest=digest,
    )


def body_of(attempt):
    return attempt.request_id.encode().ljust(BODY_BYTES)


def outcome(entry):
    try:
        reply = entry()
    except SystemOneError as refusal:
        return refusal.code
    return reply and (reply.body, reply.charge, reply.replayed)


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.database = Database(self.folder.name)
        self.owner = self.connect()
        for name in NAMES.values():
            set_account(self.owner, name, credits=10)
        self.ledgers = [Ledger(self.connect(), SETTINGS) for _ in range(2)]
        self.now, self.count = 1e9, 0
        # The model.
        self.balance, self.spent = dict.fromkeys(NAMES, 10), Counter()
        self.running = []  # server, ticket, credits held
        self.paid = {}  # by account and key: digest and time
        self.replies = {}  # the same, oldest first: body

    def connect(self):
        connection = self.database.connect(create=True)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    def teardown(self):
        for each in (self.owner, *self.ledgers):
            each.close()
        self.folder.cleanup()

    def earlier(self, asked):
        """What the model answers from its memory, and whether the request is paid for."""
        name = (asked.account, asked.idempotency_key)
        digest, when = self.paid.get(name, (None, 0))
        if when <= self.now - DAY:
            return None, False
        if digest != asked.digest:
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
        assert outcome(lambda: self.ledgers[server].reserve(asked, self.now)) == expected
        if expected is None:
            self.running.append((server, asked, price if holds else 0))
            if answered:
                self.answer(-1)

    @running
    @rule()
    def retry_at_the_other_server(self):
        server, first, _ = self.running[-1]
        self.ask(1 - server, first.account, first.price, first.idempotency_key, first.digest, True)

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
                    self.paid[name] = (asked.digest, self.now)
                self.replies.pop(name, None)
                self.replies[name] = body_of(asked)
                if len(self.replies) > REPLIES_KEPT:
                    [(largest, _)] = Counter(owner for owner, _ in self.replies).most_common(1)
                    del self.replies[next(it for it in self.replies if it[0] == largest)]
        assert outcome(lambda: ledger.settle(asked, body_of(asked), 1, 1, self.now)) == expected
        ledger.commit()

    @running
    @rule(index=st.integers(0, 5))
    def model_fails(self, index):
        ledger, asked = self.take(index)
        ledger.fail(asked, "BACKEND_UNAVAILABLE", 1, self.now)
        ledger.commit()

    @running
    @rule(index=st.integers(0, 5))
    def caller_hangs_up(self, index):
        ledger, asked = self.take(index)
        ledger.release(asked)

    @running
    @rule(index=st.integers(0, 5))
    def commit_fails(self, index):
        ledger, asked = self.take(index)
        outcome(lambda: ledger.settle(asked, body_of(asked), 1, 1, self.now))
        ledger.rollback()
        ledger.release(asked)

    @rule(server=servers)
    def die_before_a_commit(self, server):
        for at, asked, _ in self.running:
            if at == server:
                outcome(lambda it=asked: self.ledgers[server].settle(it, b"", 1, 1, self.now))
        self.ledgers[server].close()
        self.ledgers[server] = Ledger(self.connect(), SETTINGS)
        self.running = [each for each in self.running if each[0] != server]

    @rule(account=accounts, credits=st.none() | st.integers(0, 20))
    def grant(self, account, credits):
        set_account(self.owner, NAMES[account], credits=credits)
        self.balance[account] = credits

    @rule(seconds=st.sampled_from([1, DAY - 1, DAY]), pruned=st.booleans())
    def wait(self, seconds, pruned):
        self.now += seconds
        if pruned:
            self.ledgers[0].prune(self.now)
            self.ledgers[0].commit()
            fresh = {name for name, (_, when) in self.paid.items() if when > self.now - DAY}
            self.replies = {name: body for name, body in self.replies.items() if name in fresh}

    @invariant()
    def each_server_holds_just_what_runs_there(self):
        for server, ledger in enumerate(self.ledgers):
            for account in (each for each in NAMES if self.balance[each] is not None):
                with pytest.raises(SystemOneError) as refused:
                    ledger.reserve(attempt(0, account, price=1000), self.now)
                assert refused.value.detail["available"] == self.free(server, account)

    @invariant()
    def a_repeat_would_get_what_it_should(self):
        for (account, key), (digest, _) in self.paid.items():
            repeat = attempt(0, account, 0, key, digest)
            found = outcome(lambda it=repeat: self.ledgers[0].reserve(it, self.now))
            assert found == self.earlier(repeat)[0]

    @invariant()
    def the_database_agrees(self):
        sql = self.owner.execute
        assert dict(sql("SELECT id, credits FROM accounts")) == self.balance
        spent = sql("SELECT account, sum(credits) FROM days GROUP BY account")
        assert Counter(dict(spent)) == self.spent
        assert [body for (body,) in sql("SELECT body FROM replies")] == [*self.replies.values()]
        [(size,)] = sql("SELECT reply_bytes FROM counters")
        assert size == len(self.replies) * (BODY_BYTES + REPLY_OVERHEAD)
        totals = dict(sql("SELECT account, bytes FROM reply_totals WHERE bytes"))
        assert totals == dict(sql("SELECT account, sum(size) FROM replies GROUP BY account"))


TestLedgerMachine = LedgerMachine.TestCase
TestLedgerMachine.settings = settings(max_examples=50, stateful_step_count=50)
