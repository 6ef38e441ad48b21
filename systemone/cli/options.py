"""The flags that several commands share, and what they stand for."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from systemone.config.extras import require
from systemone.config.settings import Dtype, EngineName, LogSettings, Settings
from systemone.inputs.pdf import Combine, Pdf, Render

if TYPE_CHECKING:
    from sqlalchemy import Connection

Command = TypeVar("Command", bound=Callable[..., Any])

MODEL_HELP = "A catalog name, a hub id or a folder.  [default: by the hardware]"

config_option = click.option("--config", metavar="FILE", help="A YAML file of settings.")

calibration_option = click.option(
    "--calibration",
    metavar="FILE",
    multiple=True,
    help="Made by `calibrate`. Repeat it for several.",
)
classifier_option = click.option(
    "--classifier", metavar="FILE", multiple=True, help="Made by `train`. Repeat it for several."
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="The time limit of a request.",
)
data_dir_option = click.option(
    "--data-dir",
    metavar="DIR",
    help="Where the databases are.  [default: $XDG_DATA_HOME/systemone]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print an array of objects.")


def engine_options(command: Command) -> Command:
    """`--engine`, `--dtype` and `--config`."""
    engine = click.option(
        "--engine",
        type=click.Choice(get_args(EngineName), case_sensitive=False),
        help="auto is vLLM where there is a CUDA GPU.  [default: auto]",
    )
    dtype = click.option(
        "--dtype",
        type=click.Choice(get_args(Dtype), case_sensitive=False),
        help="auto is the model's own on a GPU, and float32 on a CPU.  [default: auto]",
    )
    return engine(dtype(config_option(command)))


def model_options(command: Command) -> Command:
    """For a command that loads one model."""
    return click.option("--model", help=MODEL_HELP)(engine_options(command))


def backend_options(command: Command) -> Command:
    """For a command that asks in this process or through a server: what `connect` takes."""
    url = click.option("--url", help="Ask this server instead of loading a model.")
    key = click.option("--key", "api_key", help="Its API key.  [default: $SYSTEMONE_API_KEY]")
    return model_options(url(key(timeout_option(command))))


def log_plainly() -> None:
    """For every command but `serve`, whose log is a setting."""
    from systemone.config.logs import configure_logging

    configure_logging(LogSettings(format="text"))


def pdf_options(metavar: str, description: str) -> Callable[[Command], Command]:
    """The flags that make a PDF the state. Their values go to `take_pdf`."""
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


def database_options(command: Command) -> Command:
    return data_dir_option(config_option(command))


def find_settings(data_dir: str | None, config: str | None) -> Settings:
    """Those that `serve` would have with the same flags and environment."""
    from systemone.config.loading import load_settings

    return load_settings(config, {"data_dir": data_dir})


@contextlib.contextmanager
def opened_accounts(
    data_dir: str | None, config: str | None, *, create: bool = False
) -> Iterator[tuple["Connection", str]]:
    """A connection to the accounts, and where they are."""
    from systemone.service.accounts.registry import keep_revocations
    from systemone.service.storage.backends import find_database
    from systemone.service.storage.tables import ACCOUNTS

    database = find_database(find_settings(data_dir, config), ACCOUNTS)
    with database.opened(create=create) as connection:
        keep_revocations(connection)
        yield connection, database.place
