"""What the commands about accounts share: where the database is, and how rows are printed."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from systemone.cli.options import config_option, data_dir_option

if TYPE_CHECKING:
    from systemone.service.accounts.database import Database

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print an array of objects.")


def database_options(command: Command) -> Command:
    return data_dir_option(config_option(command))


def find_database(data_dir: str | None, config: str | None) -> "Database":
    """The one that `serve` would use with the same flags and environment."""
    from systemone.config.loading import load_settings
    from systemone.service.accounts.database import Database

    return Database(load_settings(config, {"data_dir": data_dir}).data_dir)


def print_rows(
    rows: Sequence[msgspec.Struct], as_json: bool, *, empty: str, null: str = ""
) -> None:
    if as_json:
        click.echo(msgspec.json.encode(rows))
        return
    if not rows:
        click.echo(empty, err=True)
        return
    names = [name.replace("_", " ").upper() for name in rows[0].__struct_fields__]
    columns = zip(names, *map(msgspec.structs.astuple, rows), strict=True)
    for line in zip(*(_column(column, null) for column in columns), strict=True):
        click.echo("  ".join(line).rstrip())


def _column(values: Sequence[object], null: str) -> list[str]:
    cells = [null if value is None else _cell(value) for value in values]
    align = str.rjust if any(isinstance(value, int) for value in values) else str.ljust
    width = max(map(len, cells))
    return [align(cell, width) for cell in cells]


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M} UTC"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)
