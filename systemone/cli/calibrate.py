from pathlib import Path
from typing import Any

import click

from systemone.cli.rows import (
    EXIT_CHECK_FAILED,
    OUTPUT,
    TableOptions,
    label_option,
    row_options,
)
from systemone.storage.atomic import write_file


@click.command()
@row_options(fields=False)
@label_option
@click.option("--out", type=OUTPUT, required=True, help="The file to write, for --calibration.")
@click.option(
    "--max-error",
    type=float,
    metavar="RATE",
    help="Also certify a threshold: with 95% confidence, the answers that it accepts are wrong "
    "at most this often, as in 0.05.",
)
def calibrate(labels: tuple[str, ...], out: Path, max_error: float | None, **options: Any) -> None:
    """Fit a model's probabilities to the labels in one or more files.

    After an interruption, the same command resumes. Exits with 3 if a row failed, or a threshold
    could not be certified.
    """
    from systemone.evals.calibration import calibrate_run, check_row_counts
    from systemone.heads.calibration.stored import encode_calibration

    if max_error is not None and not 1e-9 < max_error < 1:
        raise click.BadParameter(
            "give a rate between 0 and 1, as in 0.05", None, None, "--max-error"
        )
    inputs = TableOptions(**options)
    inputs.check_outputs(out)
    dataset = inputs.dataset(labels)
    check_row_counts(dataset.counts, max_error)

    with inputs.predictions(dataset, out, raw=True) as run:
        calibration, summary = calibrate_run(run, max_error)
        write_file(out, encode_calibration(calibration))
    click.echo(f"{summary}\n\nWrote {out}; load it with --calibration")
    uncertified = max_error and not all(q.threshold for q in calibration.questions.values())
    if uncertified or run.failures:
        raise SystemExit(EXIT_CHECK_FAILED)
