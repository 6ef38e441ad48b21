"""The flags that make a PDF the state, in `ask` and `batch`."""

import os
from collections.abc import Callable
from typing import Any, get_args

import click

from systemone.cli.options import Command
from systemone.config.extras import require
from systemone.inputs.pdf import Combine, Pdf, Render


def pdf_options(metavar: str, description: str) -> Callable[[Command], Command]:
    """The values go to `take_pdf`."""
    pdf = click.option("--pdf", metavar=metavar, help=description)
    pages = click.option("--pdf-pages", metavar="1-3,7", help="The pages to read.  [default: all]")
    combine = click.option(
        "--pdf-combine",
        type=click.Choice(get_args(Combine)),
        help="How the pages' answers to a question are combined.  [default: any]",
    )
    render = click.option(
        "--pdf-render",
        type=click.Choice(get_args(Render)),
        help="Which pages go as images; auto is the scanned ones.  [default: auto]",
    )
    return lambda command: pdf(pages(combine(render(command))))


def take_pdf(options: dict[str, Any]) -> Pdf | None:
    """Removes the PDF flags from a command's options."""
    source = options.pop("pdf")
    given = {name: options.pop(f"pdf_{name}") for name in ("pages", "combine", "render")}
    given = {name: value for name, value in given.items() if value is not None}
    if source is None:
        if given:
            raise click.UsageError(f"--pdf-{next(iter(given))} needs --pdf.")
        return None
    require("pypdfium2", "pdf")
    # Not a flag, which other users could read in the list of processes.
    return Pdf(source, password=os.environ.get("PDF_PASSWORD"), **given)
