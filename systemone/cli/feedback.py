import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from systemone.cli.options import (
    database_options,
    find_settings,
    json_option,
    log_plainly,
    opened_accounts,
)
from systemone.cli.terminal import print_rows
from systemone.protocol.errors import SetupError

if TYPE_CHECKING:
    from sqlalchemy import Connection

DAY = 86_400
DAYS = click.IntRange(0, 36_500)

account_option = click.option("--account", metavar="NAME", help="Only this account's decisions.")


@click.group()
def feedback() -> None:
    """Export the labels that callers and reviewers sent, see the audit, and delete decisions."""


@feedback.command()
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--questions",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Only these questions' labels, under this file's ids.",
)
@click.option(
    "--source",
    "sources",
    type=click.Choice(["audit", "abstained", "feedback"], case_sensitive=False),
    multiple=True,
    help="Only the labels from here. Repeat it for several.",
)
@click.option(
    "--reviewed/--unreviewed",
    default=None,
    help="Only reviewers' labels, or anyone's.  [default: reviewed, except with --account]",
)
@click.option("--days", type=DAYS, metavar="N", help="Only the decisions of the last N days.")
@account_option
@click.option(
    "--keep-stateless", is_flag=True, help="Write rows with no state to OUTPUT too, not beside it."
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@database_options
def export(
    output: Path,
    questions: Path | None,
    sources: tuple[str, ...],
    reviewed: bool | None,
    days: int | None,
    account: str | None,
    keep_stateless: bool,
    force: bool,
    data_dir: str | None,
    config: str | None,
) -> None:
    """Write the labelled decisions as a table for `train`, `calibrate` and `eval`.

    OUTPUT is a .jsonl, .parquet, .csv, .tsv or .xlsx file.
    """
    from systemone.sdk.rows.job import RequestTemplate
    from systemone.service.feedback.export import ExportFilter, export_labels, has_labels

    log_plainly()
    selection = ExportFilter(
        account=_account_id(data_dir, config, account),
        since=0 if days is None else time.time() - days * DAY,
        unreviewed=account is not None if reviewed is None else not reviewed,
        sources=sources,
        questions=RequestTemplate(questions, "questions").questions if questions else None,
        keep_stateless=keep_stateless,
    )
    with _opened(data_dir, config) as (connection, place):
        written = export_labels(connection, output.expanduser(), selection, replace=force)
        if not written:
            which = "matches these flags" if has_labels(connection) else "has been sent yet"
            raise SetupError(f"{place}: no label {which}, so nothing was written")
    for file, rows in written.items():
        click.echo(f"Wrote {rows:,} row{'s' * (rows > 1)} to {file}.", err=True)


@feedback.command()
@json_option
@database_options
def status(as_json: bool, data_dir: str | None, config: str | None) -> None:
    """Show the audit of each certified question that has been asked, the newest file last."""
    from systemone.service.feedback.audits import list_audits

    with _opened(data_dir, config) as (connection, place):
        rows = list_audits(connection)
    empty = f"No certified question has been asked of a server that uses {place}."
    print_rows(rows, as_json, empty=empty, null="-")


@feedback.command()
@click.argument("decision_ids", nargs=-1)
@account_option
@click.option("--older-than", type=DAYS, metavar="DAYS", help="Only decisions older than this.")
@click.option("--all", "everything", is_flag=True, help="Every decision.")
@click.option("--only-states", is_flag=True, help="Keep their answers and labels.")
@database_options
def delete(
    decision_ids: tuple[str, ...],
    account: str | None,
    older_than: int | None,
    everything: bool,
    only_states: bool,
    data_dir: str | None,
    config: str | None,
) -> None:
    """Delete decisions with their states and labels, safely while serving. Alarms stay."""
    from systemone.service.feedback.labels import Access, delete_decisions
    from systemone.service.feedback.retention import delete_matching

    by_filter = account is not None or older_than is not None
    if bool(decision_ids) + by_filter + everything != 1:
        raise click.UsageError("Give decision ids, or --account and/or --older-than, or --all.")
    only = _account_id(data_dir, config, account)
    with _opened(data_dir, config) as (connection, place):
        if decision_ids:
            operator = Access(None, reviewer=True)
            count = delete_decisions(connection, decision_ids, operator, only_states=only_states)
        else:
            before = time.time() - (older_than or 0) * DAY
            count = delete_matching(connection, only, before, only_states=only_states)
    noun = ("state" if only_states else "decision") + "s" * (count != 1)
    click.echo(f"Deleted {count:,} {noun} from {place}.", err=True)


@contextlib.contextmanager
def _opened(data_dir: str | None, config: str | None) -> Iterator[tuple["Connection", str]]:
    """A connection to the decisions, and where they are."""
    from systemone.service.storage.backends import find_database
    from systemone.service.storage.tables import DECISIONS

    database = find_database(find_settings(data_dir, config), DECISIONS)
    with database.opened() as connection:
        yield connection, database.place


def _account_id(data_dir: str | None, config: str | None, name: str | None) -> int | None:
    from systemone.service.accounts.registry import find_account

    if name is None:
        return None
    with opened_accounts(data_dir, config) as (connection, _):
        return find_account(connection, name)
