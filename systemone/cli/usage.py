import click

from systemone.cli.options import database_options, json_option, opened_accounts
from systemone.cli.terminal import print_rows


@click.command()
@click.option("--account", metavar="NAME", help="Only this account's.")
@click.option(
    "--days",
    type=click.IntRange(1, 36_500),
    default=30,
    show_default=True,
    metavar="N",
    help="How far back, today included.",
)
@json_option
@database_options
def usage(
    account: str | None, days: int, as_json: bool, data_dir: str | None, config: str | None
) -> None:
    """Show what each account used, by day (UTC)."""
    from systemone.service.accounts.registry import find_account
    from systemone.service.accounts.usage import by_day, first_day

    since = first_day(days)
    with opened_accounts(data_dir, config) as (connection, place):
        only = None if account is None else find_account(connection, account)
        rows = by_day(connection, since, only)
    print_rows(rows, as_json, empty=f"No usage since {since} in {place}.")
