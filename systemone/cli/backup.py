import os
from pathlib import Path

import click

from systemone.cli.options import database_options, find_database


@click.command()
@click.argument("target")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@database_options
def backup(target: str, force: bool, data_dir: str | None, config: str | None) -> None:
    """Copy the accounts' database to a file or into a folder, safely while serving."""
    from systemone.service.accounts.backup import back_up

    database, path = find_database(data_dir, config), Path(os.path.expanduser(target))
    if target.endswith("/"):  # a folder, whether or not it exists yet
        path /= database.path.name
    click.echo(f"Wrote {back_up(database, path, replace=force)}.", err=True)
