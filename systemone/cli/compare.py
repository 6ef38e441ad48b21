from functools import partial
from pathlib import Path
from typing import Any

import click

from systemone.cli.options import classifier_option, engine_options, timeout_option
from systemone.cli.rows import EXIT_CHECK_FAILED, OUTPUT, TableOptions, label_option, table_options
from systemone.config.atomic import write_file


@click.command()
@table_options(fields=False, by_row=True)
@label_option
@click.option(
    "--model",
    "models",
    metavar="MODEL",
    multiple=True,
    help="A catalog name, a hub id or a folder. Repeat it for several.",
)
@classifier_option
@click.option(
    "--url",
    "urls",
    metavar="URL[#MODEL]",
    multiple=True,
    help="A server, or one of its models. Repeat it for several.",
)
@click.option(
    "--key",
    "keys",
    multiple=True,
    help="The API key of each --url, in order.  [default: $SYSTEMONE_API_KEY, for one server]",
)
@engine_options
@timeout_option
@click.option(
    "--concurrency",
    type=click.IntRange(1, 4096),
    default=1,
    metavar="N",
    help="Concurrent requests, at which latency is measured.  [default: 1]",
)
@click.option(
    "--report",
    type=OUTPUT,
    default="comparison.html",
    help="The HTML page to write.  [default: comparison.html]",
)
@click.option("--json", "json_file", type=OUTPUT, help="Write the results as JSON too.")
def compare(
    labels: tuple[str, ...],
    models: tuple[str, ...],
    urls: tuple[str, ...],
    keys: tuple[str, ...],
    report: Path,
    json_file: Path | None,
    **options: Any,
) -> None:
    """Rank models, classifiers and servers on the labels in a file.

    Loads one at a time, and measures its accuracy, raw and calibrated, its latency and its memory.
    After an interruption, the same command resumes. Exits with 3 if a candidate or a row failed.
    """
    from systemone.fit.certificates import check_rows
    from systemone.fit.compare.candidates import list_candidates
    from systemone.fit.compare.ranking import rank
    from systemone.fit.compare.report import as_text, render_comparison
    from systemone.fit.compare.run import ComparisonRun
    from systemone.heads.certification import Goals

    where = {name: options[name] for name in ("timeout", "engine", "dtype", "config")}
    candidates = list_candidates(models, options["classifier"], urls, keys, **where)
    inputs = TableOptions(by_row=True, **options)
    inputs.check_outputs(report, json_file)
    run = ComparisonRun(partial(inputs.dataset, labels), options["concurrency"], report)
    for name, count in run.dataset.counts.items():
        check_rows(f"`{name}`", count, Goals())

    run.measure_all(candidates)
    comparison = rank(run.dataset, run.measurements, run.errors, options["concurrency"])
    click.echo(as_text(comparison))
    write_file(report, render_comparison(comparison).encode())
    if json_file:
        write_file(json_file, comparison.encode())
    click.echo(f"\nWrote {report}")
    run.finish()
    if comparison.has_failures:
        raise SystemExit(EXIT_CHECK_FAILED)
