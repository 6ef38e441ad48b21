from pathlib import Path
from typing import Any

import click

from systemone.cli.options import calibration_option, classifier_option, pdf_options, take_pdf
from systemone.cli.rows import EXIT_CHECK_FAILED, OUTPUT, TableOptions, row_options


@click.command()
@row_options(fields=True, files="one", by_row=True)
@pdf_options("COLUMN", "A column of paths of PDFs, which are the states.")
@calibration_option
@classifier_option
@click.option("--out", type=OUTPUT, required=True, help="Its extension picks the format.")
@click.option("--probabilities", is_flag=True, help="Add a column for every option.")
@click.option("--diagnostics", is_flag=True, help="Add the model, its fingerprint and the latency.")
def batch(out: Path, probabilities: bool, diagnostics: bool, **options: Any) -> None:
    """Answer every row of a CSV, TSV, xlsx, JSON Lines or Parquet file.

    After an interruption, the same command resumes. Exits with 3 if a row failed.
    """
    from systemone.tools.batch.run import run_batch

    pdfs = take_pdf(options)
    if pdfs and (options["state"] or options["image"]):
        raise click.UsageError("--pdf takes the place of --state and --image.")
    if pdfs and options["url"] and options["calibration"]:
        raise click.UsageError("With --pdf and --url, give the calibration to the server.")
    if options["file"].suffix.lower() == ".pdf":
        raise click.UsageError("FILE is a table: list PDFs in a column, and name it with --pdf.")
    inputs = TableOptions([options.pop("file")], by_row=True, **options)
    if pdfs and inputs.template.varies:
        raise click.UsageError("With --pdf, every row is asked the same --questions or --fields.")
    inputs.check_outputs(out)
    job = inputs.job(pdfs=pdfs)
    failed = inputs.run(
        job,
        lambda runner: run_batch(runner, out, probabilities=probabilities, diagnostics=diagnostics),
    )
    click.echo(f"Wrote {job.tables[0].count:,} rows to {out}", err=True)
    if failed:
        click.echo(f"{failed:,} of them failed; the last column says why", err=True)
        raise SystemExit(EXIT_CHECK_FAILED)
