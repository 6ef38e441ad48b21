import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from systemone.cli.options import database_options, find_database, json_option, log_plainly
from systemone.cli.terminal import print_rows
from systemone.protocol.errors import SetupError

if TYPE_CHECKING:
    from systemone.service.accounts.database import Database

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
@click.option("--reviewed", is_flag=True, help="Only reviewers' labels.")
@click.option("--days", type=DAYS, metavar="N", help="Only the decisions of the last N days.")
@account_option
@click.option("--keep-stateless", is_flag=True, help="Also write rows whose state is not stored.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@database_options
def export(
    output: Path,
    questions: Path | None,
    sources: tuple[str, ...],
    reviewed: bool,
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
    from systemone.service.feedback.export import Selection, export_labels

    log_plainly()
    output = output.expanduser()
    # It may hold the only copy of labels that have expired since.
    if output.exists() and not force:
        raise SetupError(f"{output}: exists; choose another file, or pass --force to replace it")
    decisions, only = _find(data_dir, config, account)
    selection = Selection(
        account=only,
        since=0 if days is None else time.time() - days * DAY,
        only_reviewers=reviewed,
        sources=sources,
        questions=RequestTemplate(questions, "questions").questions if questions else None,
        keep_stateless=keep_stateless,
    )
    with decisions.opened() as connection:
        rows = export_labels(connection, output, selection)
    if not rows:
        which = "matches these flags" if selection != Selection() else "has been sent yet"
        raise SetupError(f"{decisions.path}: no label {which}, so nothing was written")
    click.echo(f"Wrote {rows:,} row{'s' * (rows > 1)} to {output}.", err=True)


@feedback.command()
@json_option
@database_options
def status(as_json: bool, data_dir: str | None, config: str | None) -> None:
    """Show the audit of each certified question that has been asked, the newest file last."""
    from systemone.service.feedback.audits import list_audits

    decisions, _ = _find(data_dir, config, None)
    with decisions.opened() as connection:
        rows = list_audits(connection)
    empty = f"No certified question has been asked with the data folder {decisions.path.parent}."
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
    from systemone.service.feedback.access import Access
    from systemone.service.feedback.retention import delete_decisions, delete_matching

    by_filter = account is not None or older_than is not None
    if bool(decision_ids) + by_filter + everything != 1:
        raise click.UsageError("Give decision ids, or --account and/or --older-than, or --all.")
    decisions, only = _find(data_dir, config, account)
    with decisions.opened() as connection:
        if decision_ids:
            operator = Access(None, reviewer=True)
            count = delete_decisions(connection, decision_ids, operator, only_states=only_states)
        else:
            before = time.time() - (older_than or 0) * DAY
            count = delete_matching(connection, only, before, only_states=only_states)
    noun = ("state" if only_states else "decision") + "s" * (count != 1)
    click.echo(f"Deleted {count:,} {noun} from {decisions.path}.", err=True)


def _find(
    data_dir: str | None, config: str | None, account: str | None
) -> tuple["Database", int | None]:
    """The decisions' database, and the id of the named account."""
    from systemone.service.accounts.registry import find_account
    from systemone.service.feedback.schema import decisions_database

    accounts = find_database(data_dir, config)
    decisions = decisions_database(accounts.path.parent)
    if account is None:
        return decisions, None
    with accounts.opened() as connection:
        return decisions, find_account(connection, account)
