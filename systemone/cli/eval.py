from pathlib import Path
from typing import Any

import click

from systemone.cli.options import calibration_option, classifier_option
from systemone.cli.rows import (
    EXIT_CHECK_FAILED,
    INPUT,
    OUTPUT,
    TableOptions,
    label_option,
    row_options,
)
from systemone.config.atomic import write_file


@click.command("eval")
@row_options(fields=True, by_row=True)
@label_option
@calibration_option
@classifier_option
@click.option("--json", "json_file", type=OUTPUT, help="Write the metrics as JSON.")
@click.option("--report", type=OUTPUT, help="Write an HTML page with plots and wrong rows.")
@click.option("--compare", type=INPUT, help="An earlier run's --json, to compare with row by row.")
@click.option(
    "--reverse", is_flag=True, help="Ask again with the options reversed, and count the changes."
)
@click.option(
    "--min",
    "minima",
    metavar="[ID.[OPTION.]]SCORE=N",
    multiple=True,
    help="Fail if a metric is below this, as in accuracy=0.9 or team.fraud.recall=0.9.",
)
@click.option(
    "--max",
    "maxima",
    metavar="[ID.[OPTION.]]SCORE=N",
    multiple=True,
    help="Fail if a metric is above this, as in team.ece=0.05.",
)
def evaluate(
    labels: tuple[str, ...],
    json_file: Path | None,
    report: Path | None,
    compare: Path | None,
    reverse: bool,
    minima: tuple[str, ...],
    maxima: tuple[str, ...],
    **options: Any,
) -> None:
    """Score a model's answers against the labels in one or more files.

    After an interruption, the same command resumes. Exits with 3 if a row failed, or a metric is
    outside --min or --max.
    """
    from systemone.fit.evals.evaluation import Evaluation, read_evaluation
    from systemone.fit.evals.gates import check_gates, parse_gates
    from systemone.fit.evals.report import as_text, render_report

    if reverse and options["fields"]:
        raise click.UsageError("--reverse is for --questions.")
    inputs = TableOptions(by_row=True, **options)
    inputs.check_outputs(json_file, report, reading=compare)
    gates = parse_gates(minima, maxima, inputs.template, comparing=compare is not None)
    baseline = read_evaluation(compare) if compare else None
    dataset = inputs.dataset(labels)
    if baseline:
        baseline.check_overlap(dataset, str(compare))

    with inputs.predictions(dataset, json_file or report, reverse=reverse) as run:
        evaluation = Evaluation.of(run, baseline)
        click.echo(as_text(evaluation))
        if json_file:
            write_file(json_file, evaluation.encode())
        if report:
            write_file(report, render_report(evaluation, run).encode(), mode=0o600)
    failures = [*check_gates(gates, evaluation)]
    for failure in failures:
        click.echo(failure, err=True)
    if failures or run.failures:
        raise SystemExit(EXIT_CHECK_FAILED)
