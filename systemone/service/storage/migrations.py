"""The steps from each version of a database to the next, in Alembic's operations.

Append only, and name nothing from `tables.py`, which moves on. Those up to accounts 4 and
decisions 3 are older than the first PostgreSQL database, and so are in SQLite's words.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from sqlalchemy import Boolean, Column, Double, Integer, LargeBinary, Text, text, true

if TYPE_CHECKING:
    from alembic.operations import Operations

Migration: TypeAlias = Callable[["Operations"], None]


def _zero(name: str, kind: type[Integer | Boolean] = Integer) -> Column[int]:
    return Column(name, kind, nullable=False, server_default=text("0"))


def _count_replies_by_account(op: "Operations") -> None:
    op.add_column("replies", _zero("account"))
    op.execute("UPDATE replies SET account = (SELECT account FROM receipts WHERE id = receipt)")
    op.create_table("reply_totals", Column("account", Integer, primary_key=True), _zero("bytes"))
    op.execute("INSERT INTO reply_totals SELECT account, sum(size) FROM replies GROUP BY account")
    op.create_table("write_probe", Column("filler", LargeBinary))


def _add_reviewers(op: "Operations") -> None:
    op.add_column("accounts", _zero("reviewer", Boolean))


def _share_accounts_between_replicas(op: "Operations") -> None:
    """The ledger does what the triggers did, and a reply moves into its receipt."""
    op.execute("DROP TRIGGER charge")
    op.add_column("keys", Column("made_by", Text))
    op.rename_table("receipts", "old_receipts")
    op.create_table(
        "receipts",
        Column("id", Integer, primary_key=True),
        Column("account", Integer, nullable=False),
        Column("idempotency_key", Text, nullable=False),
        Column("digest", LargeBinary, nullable=False),
        Column("time", Double, nullable=False),
        Column("request_id", Text),
        _zero("size"),
        Column("nonce", LargeBinary),
        Column("body", LargeBinary),
    )
    op.execute(
        """INSERT INTO receipts SELECT old.*, request_id, coalesce(size, 0), NULL, body
        FROM old_receipts AS old LEFT JOIN replies ON receipt = old.id"""
    )
    op.drop_table("replies")
    op.drop_table("old_receipts")
    op.create_index("receipts_by_key", "receipts", ["account", "idempotency_key"], unique=True)
    columns = ["account", "id", "size"]
    op.create_index("stored_replies", "receipts", columns, sqlite_where=text("size > 0"))
    with op.batch_alter_table("counters") as counters:
        counters.drop_column("reply_bytes")
    op.create_table(
        "admissions",
        Column("id", Integer, primary_key=True),
        Column("account", Integer, nullable=False),
        Column("time", Double, nullable=False),
        Column("requests", Integer, nullable=False),
    )


def _date_reviews(op: "Operations") -> None:
    op.add_column("reviews", Column("labelled", Double))
    op.execute(
        """UPDATE reviews SET labelled = (
            SELECT time FROM labels
            WHERE labels.decision = reviews.decision AND labels.question = reviews.question
        ) WHERE NOT waiting"""
    )
    labelled = text("labelled IS NOT NULL")
    op.create_index("latest_labels", "reviews", ["labelled"], sqlite_where=labelled)


def _keep_labelled_decisions(op: "Operations") -> None:
    """Sizes are counted by account, and an audit's outcome names its options."""
    op.execute("DROP TRIGGER drop_unused_set")
    op.add_column("labels", Column("author", Text))
    op.add_column("question_sets", _zero("account"))
    for table in ("decisions", "question_sets"):
        op.add_column(table, _zero("labelled", Boolean))
        op.add_column(table, _zero("size"))
    op.execute(
        """UPDATE decisions SET labelled = EXISTS (SELECT 1 FROM labels WHERE decision = id),
        size = 200
            + (SELECT total(100 + length(CAST(state AS BLOB))) FROM states WHERE decision = id)
            + 350 * (SELECT count(*) FROM reviews WHERE decision = id)
            + 100 * (SELECT count(*) FROM labels WHERE decision = id)"""
    )
    op.create_index("decisions_of_account", "decisions", ["account", "labelled", "id"])
    op.execute(
        """UPDATE question_sets SET size = length(CAST(questions AS BLOB)),
        account = ifnull((SELECT account FROM decisions WHERE question_set = question_sets.id), 0),
        labelled = id IN (SELECT question_set FROM decisions WHERE decisions.labelled)"""
    )
    op.create_table(
        "shares",
        Column("account", Integer, primary_key=True),
        Column("labelled", Boolean, primary_key=True),
        _zero("bytes"),
    )
    op.execute(
        """INSERT INTO shares SELECT account, labelled, sum(size) FROM (
            SELECT account, labelled, size FROM decisions
            UNION ALL SELECT account, labelled, size FROM question_sets
        ) GROUP BY account, labelled"""
    )
    # It was the default, which no longer deletes labels. A server that sets it saves it again.
    op.execute("UPDATE limits SET retention_days = NULL WHERE retention_days = 30")
    _name_audited_options(op)


def _name_audited_options(op: "Operations") -> None:
    def label(option: str) -> str:
        """As JSON: a noul's true or false, a choice's name, a score's index, or null."""
        question = "'$[' || reviews.question || ']"
        return f"""CASE WHEN {option} IS NULL THEN 'null' ELSE
            CASE json_extract(questions, {question}.type')
                WHEN 'noul' THEN iif({option} = 0, 'true', 'false')
                WHEN 'score' THEN {option}
                ELSE json_quote(json_extract(questions, {question}.options[' || {option} || ']'))
            END END"""

    op.add_column("outcomes", Column("answer", Text))
    op.add_column("outcomes", Column("label", Text))
    answer = "json_extract(answers, '$[' || reviews.question || ']')"
    op.execute(
        f"""UPDATE outcomes SET answer = {label(answer)}, label = {label("option")}
        FROM reviews JOIN labels USING (decision, question)
            JOIN decisions ON decisions.id = decision
            JOIN question_sets ON question_sets.id = question_set
        WHERE reviews.head = outcomes.head AND outcome = number"""
    )


def _audit_options(op: "Operations") -> None:
    op.add_column("heads", Column("broken", Text))
    op.add_column("heads", Column("options", Text, nullable=False, server_default="[]"))
    op.add_column("reviews", Column("accepted", Boolean, nullable=False, server_default=true()))
    op.execute("UPDATE reviews SET accepted = false WHERE reason = 'abstained'")


OF_ACCOUNTS = [_count_replies_by_account, _add_reviewers, _share_accounts_between_replicas]
OF_DECISIONS = [_date_reviews, _keep_labelled_decisions, _audit_options]
