from pathlib import Path
from typing import Any

import click

from systemone.cli.options import calibration_option
from systemone.cli.rows import EXIT_CHECK_FAILED, OUTPUT, TableOptions, row_options


@click.command()
@row_options(fields=True)
@calibration_option
@click.option("--out", type=OUTPUT, required=True, help="Its extension picks the format.")
@click.option("--probabilities", is_flag=True, help="Add a column for every option.")
@click.option("--diagnostics", is_flag=True, help="Add the model, its fingerprint and the latency.")
def batch(out: Path, probabilities: bool, diagnostics: bool, **options: Any) -> None:
    """Answer every row of a CSV, TSV, xlsx, JSON Lines or Parquet file.

    After an interruption, the same command resumes. Exits with 3 if a row failed.
    """
    from systemone.batch.run import run_batch

    inputs = TableOptions(**options)
    inputs.check_outputs(out)
    job = inputs.job()
    failed = inputs.run(
        job,
        lambda runner: run_batch(runner, out, probabilities=probabilities, diagnostics=diagnostics),
    )
    click.echo(f"Wrote {job.table.count:,} rows to {out}", err=True)
    if failed:
        click.echo(f"{failed:,} of them failed; the last column says why", err=True)
        raise SystemExit(EXIT_CHECK_FAILED)
