import re
from functools import partial
from typing import Any

import click

from systemone.cli.options import database_options, json_option, opened_accounts
from systemone.cli.terminal import print_rows

UNLIMITED = "unlimited"
LIMIT = f"N|{UNLIMITED}"
# What a browser can still count exactly.
LARGEST = 10**15


def _limit(
    least: int, context: click.Context, option: click.Parameter, typed: str | None
) -> int | str | None:
    """A whole number, or the word that lifts the limit."""
    if typed is None:
        return None
    text = typed.strip().lower()
    if text == UNLIMITED:
        return text
    # Listings print 10,000, so that is taken back. 1,5 and 10.000 could mean anything.
    if re.fullmatch(r"\d{1,16}|[1-9]\d{0,2}([,_]\d{3}){1,5}", text):
        number = int(text.replace(",", ""))
        if least <= number <= LARGEST:
            return number
    remedy = f"give a whole number from {least} to {LARGEST:,}, or `{UNLIMITED}`"
    raise click.BadParameter(f"{typed!r} will not do; {remedy}.")


@click.group()
def accounts() -> None:
    """Set and list accounts' credits and rate limits."""


@accounts.command("set")
@click.argument("name")
@click.option(
    "--credits",
    callback=partial(_limit, 0),
    metavar=LIMIT,
    help="The new balance, in place of what is left.",
)
@click.option("--rate", callback=partial(_limit, 1), metavar=LIMIT, help="Requests a minute.")
@click.option(
    "--reviewer/--no-reviewer",
    default=None,
    help="Whether its labels count in the audit, and so can raise an alarm.",
)
@database_options
def set_(name: str, data_dir: str | None, config: str | None, **limits: Any) -> None:
    """Set an account's balance, rate limit or role, and make the account if need be."""
    from systemone.service.accounts.registry import list_accounts, set_account

    given: dict[str, Any] = {
        figure: None if value == UNLIMITED else value
        for figure, value in limits.items()
        if value is not None
    }
    with opened_accounts(data_dir, config, create=True) as (connection, _):
        account, made = set_account(connection, name, **given)
        rows = list_accounts(connection, account)
    if made:
        click.echo("Made the account. Give it a key with `systemone keys create`.", err=True)
    print_rows(rows, False, empty="", null=UNLIMITED)


@accounts.command("list")
@json_option
@database_options
def list_(as_json: bool, data_dir: str | None, config: str | None) -> None:
    """List the accounts, with the credits that they have left."""
    from systemone.service.accounts.registry import list_accounts

    with opened_accounts(data_dir, config) as (connection, place):
        rows = list_accounts(connection)
    print_rows(rows, as_json, empty=f"No accounts in {place}.", null=UNLIMITED)
