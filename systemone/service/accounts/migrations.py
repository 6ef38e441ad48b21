"""The schema. A database's version is the number of migrations that it has had.

Append only: a migration that has been released never changes. Times are Unix seconds.
"""

MIGRATIONS = [
    [
        """CREATE TABLE accounts (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE COLLATE NOCASE,
            credits INTEGER CHECK (credits >= 0),  -- NULL: unmetered
            rate INTEGER,  -- requests a minute; NULL: unlimited
            cache_salt TEXT NOT NULL,
            created REAL NOT NULL
        )""",
        # A revoked key keeps its row, and so keys stay on when the last is revoked.
        """CREATE TABLE keys (
            id TEXT PRIMARY KEY,
            account INTEGER NOT NULL REFERENCES accounts,
            name TEXT NOT NULL,
            hash BLOB NOT NULL,
            created REAL NOT NULL,
            revoked REAL
        )""",
        """CREATE TABLE sessions (
            hash BLOB PRIMARY KEY,
            key TEXT NOT NULL REFERENCES keys,
            expires REAL NOT NULL
        )""",
        """CREATE TABLE requests (
            id INTEGER PRIMARY KEY,
            account INTEGER NOT NULL,
            time REAL NOT NULL,
            request_id TEXT NOT NULL,
            key TEXT NOT NULL,
            route TEXT NOT NULL,
            model TEXT NOT NULL,
            code TEXT NOT NULL,
            questions INTEGER NOT NULL,
            input_tokens INTEGER NOT NULL,
            credits INTEGER NOT NULL,
            latency_ms REAL NOT NULL
        )""",
        "CREATE INDEX requests_of_account ON requests (account)",
        """CREATE TABLE days (
            account INTEGER NOT NULL,
            day TEXT NOT NULL,
            requests INTEGER NOT NULL,
            questions INTEGER NOT NULL,
            input_tokens INTEGER NOT NULL,
            credits INTEGER NOT NULL,
            PRIMARY KEY (account, day)
        ) WITHOUT ROWID""",
        # No answer is recorded without being paid for: an overdraft fails the insert itself.
        """CREATE TRIGGER charge AFTER INSERT ON requests WHEN new.code = 'OK' BEGIN
            UPDATE accounts SET credits = credits - new.credits
                WHERE id = new.account AND credits IS NOT NULL;
            INSERT INTO days VALUES (
                new.account, date(new.time, 'unixepoch'),
                1, new.questions, new.input_tokens, new.credits
            ) ON CONFLICT (account, day) DO UPDATE SET
                requests = requests + 1,
                questions = questions + new.questions,
                input_tokens = input_tokens + new.input_tokens,
                credits = credits + new.credits;
        END""",
        # That a request with this Idempotency-Key was paid for. It outlives an evicted reply.
        """CREATE TABLE receipts (
            id INTEGER PRIMARY KEY,
            account INTEGER NOT NULL,
            idempotency_key TEXT NOT NULL,
            digest BLOB NOT NULL,
            time REAL NOT NULL,
            UNIQUE (account, idempotency_key)
        )""",
        """CREATE TABLE replies (
            id INTEGER PRIMARY KEY,
            receipt INTEGER NOT NULL UNIQUE REFERENCES receipts ON DELETE CASCADE,
            request_id TEXT NOT NULL,
            size INTEGER NOT NULL,
            body BLOB NOT NULL
        )""",
        # `revision` tells a running server that keys or accounts have changed.
        "CREATE TABLE counters (revision INTEGER NOT NULL, reply_bytes INTEGER NOT NULL)",
        "INSERT INTO counters VALUES (0, 0)",
        """CREATE TRIGGER reply_stored AFTER INSERT ON replies BEGIN
            UPDATE counters SET reply_bytes = reply_bytes + new.size;
        END""",
        """CREATE TRIGGER reply_dropped AFTER DELETE ON replies BEGIN
            UPDATE counters SET reply_bytes = reply_bytes - old.size;
        END""",
    ],
    [
        # Stored replies are counted by account, so that eviction can pick the one with the most.
        "ALTER TABLE replies ADD COLUMN account INTEGER NOT NULL DEFAULT 0",
        "UPDATE replies SET account = (SELECT account FROM receipts WHERE receipts.id = receipt)",
        "CREATE INDEX replies_of_account ON replies (account)",
        "CREATE TABLE reply_totals (account INTEGER PRIMARY KEY, bytes INTEGER NOT NULL)",
        "INSERT INTO reply_totals SELECT account, sum(size) FROM replies GROUP BY account",
        """CREATE TRIGGER reply_added_to_account AFTER INSERT ON replies BEGIN
            INSERT INTO reply_totals VALUES (new.account, new.size)
                ON CONFLICT (account) DO UPDATE SET bytes = bytes + new.size;
        END""",
        """CREATE TRIGGER reply_dropped_from_account AFTER DELETE ON replies BEGIN
            UPDATE reply_totals SET bytes = bytes - old.size WHERE account = old.account;
        END""",
        # After a failed write, a server writes here to find out whether the disk has room again.
        "CREATE TABLE write_probe (filler BLOB)",
    ],
    ["ALTER TABLE accounts ADD COLUMN reviewer INTEGER NOT NULL DEFAULT 0"],
]
