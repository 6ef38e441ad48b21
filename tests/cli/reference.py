"""docs/cli.md, from `--help`. To write it again: `python -m tests.cli.reference`."""

import click

from systemone.cli import main
from tests.servers import ROOT

PAGE = ROOT / "docs/cli.md"
HEAD = """# Command line

This page is each command's `--help`. In a clone, the program is `.venv/bin/systemone`.
"""


def sections(command, name, parent=None):
    context = click.Context(command, parent, name, terminal_width=96, **command.context_settings)
    if isinstance(command, click.Group):
        if parent is None:
            yield f"```\n{command.get_help(context)}\n```\n"
        for inner in command.list_commands(context):
            yield from sections(command.get_command(context, inner), inner, context)
    else:
        title = context.command_path.removeprefix("systemone ")
        yield f"## {title}\n\n```\n{command.get_help(context)}\n```\n"


def reference():
    return "\n".join([HEAD, *sections(main, "systemone")])


if __name__ == "__main__":
    PAGE.write_text(reference())
