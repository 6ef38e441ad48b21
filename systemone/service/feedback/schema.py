"""The decisions' database. It is a file of its own, so that recording never holds up the ledger.

Append only: a migration that has been released never changes. Times are Unix seconds.
"""

import os

from systemone.service.accounts.database import Database

FILE_NAME = "decisions.db"
MIGRATIONS = [
    [
        # The JSON of a request's `RecordedQuestion`s, which many decisions share.
        "CREATE TABLE question_sets (id INTEGER PRIMARY KEY, questions TEXT NOT NULL)",
        """CREATE TABLE decisions (
            id TEXT PRIMARY KEY,  -- begins with its time
            account INTEGER NOT NULL,
            question_set INTEGER NOT NULL,
            answers TEXT NOT NULL  -- JSON: the index of each question's likeliest option
        ) WITHOUT ROWID""",
        "CREATE INDEX decisions_of_set ON decisions (question_set)",
        """CREATE TRIGGER drop_unused_set AFTER DELETE ON decisions BEGIN
            DELETE FROM question_sets WHERE id = old.question_set
                AND NOT EXISTS (SELECT 1 FROM decisions WHERE question_set = old.question_set);
        END""",
        """CREATE TABLE states (
            decision TEXT NOT NULL UNIQUE REFERENCES decisions ON DELETE CASCADE,
            state TEXT NOT NULL  -- JSON
        )""",
        """CREATE TABLE labels (
            decision TEXT NOT NULL REFERENCES decisions ON DELETE CASCADE,
            question INTEGER NOT NULL,  -- its place in the request
            option INTEGER,  -- NULL: no option fits
            by_reviewer INTEGER NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (decision, question)
        ) WITHOUT ROWID""",
        # A question of a calibration or a classifier, and the result of its audit so far.
        """CREATE TABLE heads (
            digest TEXT PRIMARY KEY,
            question TEXT NOT NULL,  -- the same for every head of this question
            name TEXT NOT NULL,
            file TEXT NOT NULL,
            content TEXT NOT NULL,  -- JSON
            max_error REAL,
            first_used REAL NOT NULL,
            drawn INTEGER NOT NULL DEFAULT 0,
            audited INTEGER NOT NULL DEFAULT 0,
            wrong INTEGER NOT NULL DEFAULT 0,
            wealth TEXT,  -- JSON: the state of the sequential test
            evidence REAL NOT NULL DEFAULT 1,
            alarm REAL  -- when it was raised
        )""",
        """CREATE TABLE reviews (
            decision TEXT NOT NULL REFERENCES decisions ON DELETE CASCADE,
            question INTEGER NOT NULL,
            account INTEGER NOT NULL,
            head TEXT NOT NULL,
            reason TEXT NOT NULL,
            likeliest TEXT NOT NULL,  -- JSON: pairs of an option's index and its probability
            waiting INTEGER NOT NULL DEFAULT 1,
            outcome INTEGER,  -- the `number` of an audit's outcome
            PRIMARY KEY (decision, question)
        ) WITHOUT ROWID""",
        "CREATE INDEX queue ON reviews (reason, decision, account, head, waiting) WHERE waiting",
        # They outlive their decisions, so that deleting wrong answers does not clear an alarm.
        """CREATE TABLE outcomes (
            head TEXT NOT NULL,
            number INTEGER NOT NULL,  -- from 1, in the order of labelling
            time REAL NOT NULL,
            wrong INTEGER NOT NULL,
            PRIMARY KEY (head, number)
        ) WITHOUT ROWID""",
        """CREATE TABLE minutes (
            start INTEGER NOT NULL,
            head TEXT NOT NULL,
            answers INTEGER NOT NULL,
            accepted INTEGER NOT NULL,
            PRIMARY KEY (start, head)
        ) WITHOUT ROWID""",
        # The settings of the server that last opened the file. It has at most one row.
        "CREATE TABLE limits (id INTEGER PRIMARY KEY, retention_days REAL, max_bytes INTEGER)",
    ],
    [
        # When it left its queue, so that the latest labels can be listed.
        "ALTER TABLE reviews ADD COLUMN labelled REAL",
        """UPDATE reviews SET labelled = (
            SELECT time FROM labels
            WHERE labels.decision = reviews.decision AND labels.question = reviews.question
        ) WHERE NOT waiting""",
        "CREATE INDEX latest_labels ON reviews (labelled) WHERE labelled IS NOT NULL",
    ],
]


def decisions_database(data_dir: str | os.PathLike[str] | None) -> Database:
    return Database(data_dir, FILE_NAME, MIGRATIONS)
