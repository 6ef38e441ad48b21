from pathlib import Path
from typing import Any

import click

from systemone.cli.options import engine_options, log_plainly
from systemone.cli.rows import EXIT_CHECK_FAILED, INPUT, OUTPUT, TABLE, label_option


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
@label_option
@click.option("--encoding", default="utf-8", help="The encoding of a text FILE.  [default: utf-8]")
@click.option(
    "--drop-conflicts", is_flag=True, help="Leave out a text with two labels instead of stopping."
)
@click.option("--out", type=OUTPUT, required=True, help="The file to write, for --classifier.")
@click.option(
    "--max-error",
    type=float,
    metavar="RATE",
    help="Also certify a threshold: with 95% confidence, the answers that it accepts are wrong "
    "at most this often, as in 0.05.",
)
@click.option(
    "--encoder",
    metavar="MODEL",
    help="A sentence encoder: a catalog name, a hub id or a folder.  [default: all-MiniLM-L6-v2]",
)
@click.option("--cache/--no-cache", default=True, help="Keep the embeddings for the next run.")
@click.option(
    "--fallback",
    metavar="MODEL",
    help="A language model for the rows that the classifier is unsure of, if that helps.",
)
@click.option(
    "--teacher", metavar="MODEL_OR_URL", help="Take the labels from this model or server."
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
    result = train_classifier(file, questions, out, labels=columns, **options)
    click.echo(f"{result}\n\nWrote {out}; load it with --classifier")
    if options["max_error"] and any(it.coverage is None for it in result.questions.values()):
        raise SystemExit(EXIT_CHECK_FAILED)
