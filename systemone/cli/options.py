"""The flags that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from systemone.config.settings import Dtype, EngineName, LogSettings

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
    "--data-dir", metavar="DIR", help="Where the database is.  [default: $XDG_DATA_HOME/systemone]"
)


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
