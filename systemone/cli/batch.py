from pathlib import Path
from typing import Any

import click

from systemone.cli.options import calibration_option
from systemone.cli.rows import FELL_SHORT, OUTPUT, Rows, row_options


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

    rows = Rows(**options)
    rows.check_outputs(out)
    job = rows.job()
    failed = rows.run(
        job,
        lambda asker: run_batch(asker, out, probabilities=probabilities, diagnostics=diagnostics),
    )
    click.echo(f"Wrote {job.table.count:,} rows to {out}", err=True)
    if failed:
        click.echo(f"{failed:,} of them failed; the last column says why", err=True)
        raise SystemExit(FELL_SHORT)
