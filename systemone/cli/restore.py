from pathlib import Path

import click

from systemone.cli.options import database_options, find_settings, log_plainly


@click.command()
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Replace the accounts and decisions that are there.")
@database_options
def restore(source: Path, force: bool, data_dir: str | None, config: str | None) -> None:
    """Load a backup, or move a whole data folder to `database_url`. Stop the servers first."""
    from systemone.service import backup

    log_plainly()
    place, counts = backup.restore(
        find_settings(data_dir, config), source.expanduser(), replace=force
    )
    rows = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    click.echo(
        f"Restored {source} to {place}" + (f", which now has: {rows}." if rows else "."), err=True
    )
