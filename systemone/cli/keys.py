import click

from systemone.cli.options import database_options, find_database, json_option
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
    from systemone.service.accounts.keys import create_key, list_keys
    from systemone.service.accounts.registry import clean_name, set_account

    name = clean_name("name", name)
    database = find_database(data_dir, config)
    with database.opened(create=True) as connection:
        first = not list_keys(connection)
        owner, made = set_account(connection, account)
        key = create_key(connection, owner, name)
    if made:
        click.echo("Made the account, unmetered and with no rate limit.", err=True)
    if first:
        click.echo(f"Keys are now on for servers that use {database.path.parent}.", err=True)
    click.echo(key)


@keys.command("list")
@click.option("--account", metavar="NAME", help="Only this account's.")
@json_option
@database_options
def list_(account: str | None, as_json: bool, data_dir: str | None, config: str | None) -> None:
    """List the keys by id, revoked ones too."""
    from systemone.service.accounts.keys import list_keys
    from systemone.service.accounts.registry import find_account

    database = find_database(data_dir, config)
    with database.opened() as connection:
        rows = list_keys(connection, None if account is None else find_account(connection, account))
    print_rows(rows, as_json, empty=f"No keys in {database.path.parent}.")


@keys.command()
@click.argument("key")
@database_options
def revoke(key: str, data_dir: str | None, config: str | None) -> None:
    """End a key, and the console sign-ins made with it. KEY is its id, or the key itself."""
    from systemone.service.accounts.keys import revoke_key

    with find_database(data_dir, config).opened() as connection:
        click.echo(f"Revoked {revoke_key(connection, key)}.", err=True)
