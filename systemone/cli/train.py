from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from systemone.cli.options import Command, engine_options, log_plainly
from systemone.cli.rows import EXIT_CHECK_FAILED, INPUT, OUTPUT, TABLE, label_option


def certificate_options(command: Command) -> Command:
    """Those that `calibrate` takes too."""
    options = [
        click.option(
            "--max-error",
            type=float,
            metavar="RATE",
            help="Also certify a threshold: with 95% confidence, the answers that it accepts are "
            "wrong at most this often, as in 0.05.",
        ),
        click.option(
            "--min-recall",
            metavar="ID.OPTION=SHARE",
            multiple=True,
            help="Also certify that this share of an option's rows is accepted as no other option.",
        ),
        click.option(
            "--min-precision",
            metavar="ID.OPTION=SHARE",
            multiple=True,
            help="Also certify that this share of the answers accepted as an option is right.",
        ),
        click.option("--force", is_flag=True, help="Replace --out even if a certificate is lost."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def shares_by_option(flag: str, pairs: Sequence[str]) -> dict[str, float]:
    try:
        return {pair.rpartition("=")[0]: float(pair.rpartition("=")[2]) for pair in pairs}
    except ValueError:
        problem = "write ID.OPTION=SHARE, as in team.fraud=0.95"
        raise click.BadParameter(problem, param_hint=flag) from None


@contextmanager
def reporting_lost_certificates() -> Iterator[None]:
    from systemone.fit.certificates import CertificateLost

    try:
        yield
    except CertificateLost as error:
        if error.summary is None:
            raise
        click.echo(f"{error.summary}\n")
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(EXIT_CHECK_FAILED) from error


@click.command()
@click.argument("file", type=TABLE, nargs=-1, required=True)
@click.option(
    "--questions", type=INPUT, required=True, help="JSON or YAML: a request's `questions` object."
)
@click.option(
    "--state",
    metavar="COLUMN",
    multiple=True,
    help="Repeat it for a JSON state of several columns.  [default: state]",
)
@click.option("--image", metavar="COLUMN", multiple=True, help="A column of image paths.")
@label_option
@click.option("--encoding", default="utf-8", help="The encoding of a text FILE.  [default: utf-8]")
@click.option(
    "--drop-conflicts", is_flag=True, help="Leave out a text with two labels instead of stopping."
)
@click.option("--out", type=OUTPUT, required=True, help="The file to write, for --classifier.")
@certificate_options
@click.option(
    "--encoder",
    metavar="MODEL",
    help="The only text or image encoder to try: a catalog name, a hub id or a folder.",
)
@click.option("--cache/--no-cache", default=True, help="Keep the embeddings for the next run.")
@click.option(
    "--fallback",
    metavar="MODEL",
    help="A language model for the rows that the classifier is unsure of, if that helps.",
)
@click.option(
    "--teacher", metavar="MODEL_OR_URL", help="Take the missing labels from this model or server."
)
@engine_options
@click.option("--key", "api_key", help="The teacher's API key.  [default: $SYSTEMONE_API_KEY]")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="The time limit of a request to the fallback or the teacher.",
)
def train(
    file: tuple[Path, ...], questions: Path, out: Path, labels: tuple[str, ...], **options: Any
) -> None:
    """Train a classifier on the labels in one or more files.

    It answers in milliseconds on a CPU. Exits with 3 if a threshold could not be certified.
    """
    from systemone.fit.training.api import train as train_classifier

    log_plainly()
    if malformed := [pair for pair in labels if "=" not in pair]:
        raise click.BadParameter(f"write ID=COLUMN, not {malformed[0]}", param_hint="--label")
    columns = dict(pair.split("=", 1) for pair in labels)
    for name, flag in (("min_recall", "--min-recall"), ("min_precision", "--min-precision")):
        options[name] = shares_by_option(flag, options[name])
    with reporting_lost_certificates():
        result = train_classifier(file, questions, out, labels=columns, **options)
    click.echo(f"{result}\n\nWrote {out}; load it with --classifier")
    if result.uncertified:
        raise SystemExit(EXIT_CHECK_FAILED)
