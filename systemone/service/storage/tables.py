"""Every table as it is today. `migrations.py` brings an earlier database here.

Times are Unix seconds. In a data folder each schema has a file of its own, so that recording
decisions never holds up the ledger.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ColumnElement,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
    false,
    literal_column,
    text,
    true,
)
from sqlalchemy.types import NullType

from systemone.service.storage import migrations

# Only a key of exactly this type is SQLite's own row id.
Number = BigInteger().with_variant(Integer, "sqlite")
# Compared byte by byte, whatever the database's locale.
Name = Text().with_variant(Text(collation="C"), "postgresql")


class Schema(Struct, eq=False):
    # Also that of its main table.
    name: str
    file: str
    tables: MetaData
    # The first takes version 1 to version 2.
    migrations: Sequence[migrations.Migration]

    @property
    def version(self) -> int:
        return len(self.migrations) + 1


ACCOUNTS = Schema("accounts", "systemone.db", MetaData(), migrations.OF_ACCOUNTS)
DECISIONS = Schema("decisions", "decisions.db", MetaData(), migrations.OF_DECISIONS)
# Apart from the accounts, so that a server without keys never makes or needs their file.
KEYLESS_REPLAYS = Schema("accounts", "keyless-replays.db", ACCOUNTS.tables, ACCOUNTS.migrations)


def _column(name: str, kind: Any, *rest: Any, default: Any = None, **options: Any) -> Column[Any]:
    """Unlike SQLAlchemy's, it is required, and is numbered only if it says so."""
    options = {"nullable": False, "autoincrement": False} | options
    return Column(name, kind, *rest, server_default=default, **options)


def _decision(**options: Any) -> Column[Any]:
    return _column("decision", Name, ForeignKey("decisions.id", ondelete="CASCADE"), **options)


accounts = Table(
    "accounts",
    ACCOUNTS.tables,
    _column("id", Number, primary_key=True),
    _column("name", Name, unique=True),
    _column("credits", Number, CheckConstraint("credits >= 0"), nullable=True),  # None: unmetered
    _column("rate", Number, nullable=True),  # requests a minute; None: unlimited
    _column("cache_salt", Text),
    _column("created", Double),
    _column("reviewer", Boolean, default=false()),
)
# A revoked key keeps its row, and so keys stay on when the last is revoked.
keys = Table(
    "keys",
    ACCOUNTS.tables,
    _column("id", Name, primary_key=True),
    _column("account", Number, ForeignKey("accounts.id")),
    _column("name", Text),
    _column("hash", LargeBinary),
    _column("created", Double),
    _column("revoked", Double, nullable=True),
    _column("made_by", Name, nullable=True),  # the key that was signed in to the console
)
sessions = Table(
    "sessions",
    ACCOUNTS.tables,
    _column("hash", LargeBinary, primary_key=True),
    _column("key", Name, ForeignKey("keys.id")),
    _column("expires", Double),
)
# Its one row tells a running server that keys or accounts have changed.
counters = Table("counters", ACCOUNTS.tables, _column("revision", Number))
requests = Table(
    "requests",
    ACCOUNTS.tables,
    _column("id", Number, primary_key=True, autoincrement=True),
    _column("account", Number),
    _column("time", Double),
    *(_column(name, Text) for name in ("request_id", "key", "route", "model", "code")),
    *(_column(name, Number) for name in ("questions", "input_tokens", "credits")),
    _column("latency_ms", Double),
    # SQLite ends every index with the row's id by itself.
    Index("requests_of_account", "account").ddl_if(dialect="sqlite"),
    Index("requests_in_order", "account", "id").ddl_if(dialect="postgresql"),
)
days = Table(
    "days",
    ACCOUNTS.tables,
    _column("account", Number, primary_key=True),
    _column("day", Name, primary_key=True),
    *(_column(name, Number) for name in ("requests", "questions", "input_tokens", "credits")),
    sqlite_with_rowid=False,
)
# That a request with this Idempotency-Key was paid for. It outlives an evicted reply.
receipts = Table(
    "receipts",
    ACCOUNTS.tables,
    _column("id", Number, primary_key=True, autoincrement=True),
    _column("account", Number),
    _column("idempotency_key", Name),
    _column("digest", LargeBinary),
    _column("time", Double),
    _column("request_id", Text, nullable=True),
    _column("size", Number, default="0"),  # 0: there is no reply
    _column("nonce", LargeBinary, nullable=True),  # None: the body is not encrypted
    _column("body", LargeBinary, nullable=True),
    Index("receipts_by_key", "account", "idempotency_key", unique=True),
)
HAS_REPLY = text("size > 0")
Index(
    "stored_replies",
    *(receipts.c.account, receipts.c.id, receipts.c.size),
    sqlite_where=HAS_REPLY,
    postgresql_where=HAS_REPLY,
)
reply_totals = Table(
    "reply_totals",
    ACCOUNTS.tables,
    _column("account", Number, primary_key=True),
    _column("bytes", Number),
)
# The requests that replicas let through in the last minute, for accounts with a rate limit.
admissions = Table(
    "admissions",
    ACCOUNTS.tables,
    _column("id", Number, primary_key=True),
    _column("account", Number),
    _column("time", Double),
    _column("requests", Number),
)
# After a failed write, a server writes here to find out whether the disk has room again.
write_probe = Table("write_probe", ACCOUNTS.tables, _column("filler", LargeBinary, nullable=True))


@event.listens_for(counters, "after_create")
def _add_first_revision(table: Table, connection: Connection, **_: Any) -> None:
    connection.execute(table.insert().values(revision=0))


# Many decisions share one. It counts against the account that asked it first.
question_sets = Table(
    "question_sets",
    DECISIONS.tables,
    _column("id", Number, primary_key=True),
    _column("account", Number, default="0"),
    _column("labelled", Boolean, default=false()),
    _column("size", Number, default="0"),
    _column("questions", Text),  # JSON: a request's `RecordedQuestion`s
)
decisions = Table(
    "decisions",
    DECISIONS.tables,
    _column("id", Name, primary_key=True),  # begins with its time
    _column("account", Number),
    _column("question_set", Number),
    _column("answers", Text),  # JSON: the index of each question's likeliest option
    _column("labelled", Boolean, default=false()),
    _column("size", Number, default="0"),  # bytes, with its state, reviews and labels
    Index("decisions_of_set", "question_set"),
    Index("decisions_of_account", "account", "labelled", "id"),
    sqlite_with_rowid=False,
)
# The sizes of each account's decisions and question sets.
shares = Table(
    "shares",
    DECISIONS.tables,
    _column("account", Number, primary_key=True),
    _column("labelled", Boolean, primary_key=True),
    _column("bytes", Number),
)
states = Table("states", DECISIONS.tables, _decision(unique=True), _column("state", Text))  # JSON
labels = Table(
    "labels",
    DECISIONS.tables,
    _decision(primary_key=True),
    _column("question", Number, primary_key=True),  # its place in the request
    _column("option", Number, nullable=True),  # None: no option fits
    _column("by_reviewer", Boolean),
    _column("time", Double),
    _column("author", Name, nullable=True),  # the id of the key that sent it
    sqlite_with_rowid=False,
)
# A question of a calibration or a classifier, and the result of its audit so far.
heads = Table(
    "heads",
    DECISIONS.tables,
    _column("digest", Name, primary_key=True),
    _column("question", Text),  # the same for every head of this question
    _column("name", Name),
    _column("file", Text),
    _column("content", Text),  # JSON
    _column("max_error", Double, nullable=True),
    _column("first_used", Double),
    *(_column(name, Number, default="0") for name in ("drawn", "audited", "wrong")),
    _column("wealth", Text, nullable=True),  # JSON: the state of the sequential test
    _column("evidence", Double, default="1"),
    _column("alarm", Double, nullable=True),  # when it was raised
    _column("broken", Text, nullable=True),
    _column("options", Text, default="[]"),  # JSON: the audits of options' figures
)
reviews = Table(
    "reviews",
    DECISIONS.tables,
    _decision(primary_key=True),
    _column("question", Number, primary_key=True),
    _column("account", Number),
    _column("head", Name),
    _column("reason", Name),
    _column("likeliest", Text),  # JSON: pairs of an option's index and its probability
    _column("waiting", Boolean, default=true()),
    _column("outcome", Number, nullable=True),  # the `number` of an audit's outcome
    _column("labelled", Double, nullable=True),  # when it left its queue
    _column("accepted", Boolean, default=true()),
    sqlite_with_rowid=False,
)
# SQLite uses a partial index only for a query that has its condition word for word.
WAITING: ColumnElement[Any] = literal_column("waiting", NullType())
Index(
    "queue",
    *reviews.c["reason", "decision", "account", "head", "waiting"],
    sqlite_where=WAITING,
    postgresql_where=WAITING,
)
Index(
    "latest_labels",
    reviews.c.labelled,
    sqlite_where=reviews.c.labelled.is_not(None),
    postgresql_where=reviews.c.labelled.is_not(None),
)
# They outlive their decisions, so that deleting wrong answers does not clear an alarm.
outcomes = Table(
    "outcomes",
    DECISIONS.tables,
    _column("head", Name, primary_key=True),
    _column("number", Number, primary_key=True),  # from 1, in the order of labelling
    _column("time", Double),
    _column("wrong", Boolean),
    # JSON: the accepted option, if any, and the right one. None: not known since version 3.
    _column("answer", Text, nullable=True),
    _column("label", Text, nullable=True),
    sqlite_with_rowid=False,
)
minutes = Table(
    "minutes",
    DECISIONS.tables,
    _column("start", Number, primary_key=True),
    _column("head", Name, primary_key=True),
    _column("answers", Number),
    _column("accepted", Number),
    sqlite_with_rowid=False,
)
# The settings of the server that started last. It has at most one row.
limits = Table(
    "limits",
    DECISIONS.tables,
    _column("id", Number, primary_key=True),
    _column("retention_days", Double, nullable=True),
    _column("max_bytes", Number, nullable=True),
)
