import click

from systemone.cli.options import database_options, json_option, opened_accounts
from systemone.cli.terminal import print_rows


@click.group()
def keys() -> None:
    """Make, list and revoke API keys."""


@keys.command()
@click.option("--account", required=True, metavar="NAME", help="Made if it does not exist.")
@click.option("--name", default="", metavar="TEXT", help="What the key is for.")
@database_options
def create(account: str, name: str, data_dir: str | None, config: str | None) -> None:
    """Print a new key, once. The first key turns keys on for good."""
    from systemone.service.accounts.registry import clean_name, create_key, list_keys, set_account

    name = clean_name("name", name)
    with opened_accounts(data_dir, config, create=True) as (connection, place):
        first = not list_keys(connection)
        owner, made = set_account(connection, account)
        key = create_key(connection, owner, name)
    if made:
        click.echo("Made the account, unmetered and with no rate limit.", err=True)
    if first:
        click.echo(f"Keys are now on for servers that use {place}.", err=True)
    click.echo(key)


@keys.command("list")
@click.option("--account", metavar="NAME", help="Only this account's.")
@json_option
@database_options
def list_(account: str | None, as_json: bool, data_dir: str | None, config: str | None) -> None:
    """List the keys by id, revoked ones too."""
    from systemone.service.accounts.registry import find_account, list_keys

    with opened_accounts(data_dir, config) as (connection, place):
        rows = list_keys(connection, None if account is None else find_account(connection, account))
    print_rows(rows, as_json, empty=f"No keys in {place}.")


@keys.command()
@click.argument("key")
@click.option("--only", is_flag=True, help="Keep the keys that were made with it in the console.")
@database_options
def revoke(key: str, only: bool, data_dir: str | None, config: str | None) -> None:
    """End a key, with the keys and sign-ins made with it. KEY is its id, or the key itself."""
    from systemone.service.accounts.registry import revoke_key

    with opened_accounts(data_dir, config) as (connection, _):
        first, *others = revoke_key(connection, key, only=only)
    made = f", and the keys that were made with it: {', '.join(others)}" if others else ""
    click.echo(f"Revoked {first}{made}.", err=True)
