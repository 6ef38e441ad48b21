from pathlib import Path

import click

from systemone.cli.options import database_options, find_settings, log_plainly
from systemone.protocol.errors import SetupError


@click.command()
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Replace what is there, and copy a folder in use.")
@database_options
def restore(source: Path, force: bool, data_dir: str | None, config: str | None) -> None:
    """Load a backup, or move a whole data folder to `database_url`."""
    from systemone.server.control import servers_of
    from systemone.service import backup

    log_plainly()
    source = source.expanduser()
    if not force and (urls := servers_of(source)):
        raise SetupError(
            f"{source}: the server on {urls[0]} still uses it, and its later charges and labels "
            "would stay behind; stop it first, or pass --force"
        )
    place, counts = backup.restore(find_settings(data_dir, config), source, replace=force)
    rows = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    click.echo(
        f"Restored {source} to {place}" + (f", which now has: {rows}." if rows else "."), err=True
    )
