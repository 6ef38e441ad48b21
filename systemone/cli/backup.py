import os
from pathlib import Path

import click

from systemone.cli.options import database_options, find_settings


@click.command()
@click.argument("target")
@click.option("--force", is_flag=True, help="Replace the files if they exist.")
@database_options
def backup(target: str, force: bool, data_dir: str | None, config: str | None) -> None:
    """Copy the accounts, labels and audits, safely while serving.

    TARGET is a folder, or a file such as copy.db, which gets copy-decisions.db beside it.
    """
    from systemone.service.backup import back_up, backup_files

    files = backup_files(Path(os.path.expanduser(target)), is_folder=target.endswith("/"))
    back_up(find_settings(data_dir, config), files, replace=force)
    click.echo("Wrote the accounts to {}, and the labels to {}.".format(*files.values()), err=True)
