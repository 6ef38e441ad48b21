"""The manual's page of commands, from `--help`. To write it: `python -m tests.cli.reference`."""

import inspect
from collections import Counter

import click

from systemone.cli import main
from tests.manual import DOCS

PAGE = DOCS / "reference/cli.md"
HEAD = """# Command line

```sh
systemone --version
systemone train --help
```

This page is generated from `--help`. A command exits with 1 if it cannot do its work, with 2 if a
flag is wrong, and with 3 if it finishes but a row or a check fails.
"""


def commands(group=main, path=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path}{name} ")
        else:
            yield path + name, command


def flags(command):
    options = (it for it in command.params if isinstance(it, click.Option))
    records = (it.get_help_record(click.Context(command)) for it in options)
    return [(usage, " ".join(text.split())) for usage, text in filter(None, records)]


def described(flags):
    return "".join(f"- `{usage}`: {text}\n" for usage, text in flags)


def section(name, command, shared):
    _options, *arguments = command.collect_usage_pieces(click.Context(command))
    text = " ".join(inspect.cleandoc(command.help).split())
    own = [it for it in flags(command) if it not in shared]
    if names := [f"`{it[0].split()[0]}`" for it in flags(command) if it in shared]:
        text += f"\n\nShared flags: {', '.join(names)}."
    return f"## {' '.join([name, *arguments])}\n\n{text}\n\n{described(own)}".rstrip() + "\n"


def reference():
    """A flag that several commands have is described once."""
    uses = Counter(flag for _, command in commands() for flag in flags(command))
    shared = [flag for flag, count in uses.items() if count > 2]
    sections = (section(name, command, shared) for name, command in commands())
    return "\n".join([HEAD, *sections, f"## Shared flags\n\n{described(shared)}"])


if __name__ == "__main__":
    PAGE.write_text(reference())
