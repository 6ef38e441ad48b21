"""The command line: a module for each command, imported only when it is needed."""

import importlib
from typing import Any

import click

from systemone.protocol.errors import SetupError, SystemOneError
from systemone.version import VERSION

COMMANDS = [
    "serve",
    "reload",
    "drift",
    "ask",
    "mcp",
    "batch",
    "eval",
    "calibrate",
    "train",
    "feedback",
    "compare",
    "models",
    "bundle",
    "doctor",
    "selftest",
    "bench",
    "keys",
    "accounts",
    "usage",
    "backup",
    "restore",
]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"systemone.cli.{cmd_name}")
        return next(
            command
            for command in vars(module).values()
            if isinstance(command, click.Command) and command.name == cmd_name
        )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (SetupError, SystemOneError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="systemone")
def main() -> None:
    """A decision server: typed questions in, probabilities out."""
