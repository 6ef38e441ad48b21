from pathlib import Path
from typing import Any

import click

from systemone.cli.options import calibration_option
from systemone.cli.rows import (
    EXIT_CHECK_FAILED,
    INPUT,
    OUTPUT,
    TableOptions,
    label_option,
    row_options,
    writing,
)


@click.command("eval")
@row_options(fields=True)
@label_option
@calibration_option
@click.option("--json", "json_file", type=OUTPUT, help="Write the scores as JSON.")
@click.option("--report", type=OUTPUT, help="Write an HTML page with plots and mistakes.")
@click.option("--compare", type=INPUT, help="An earlier run's --json, to compare with row by row.")
@click.option(
    "--min",
    "minima",
    metavar="[ID.]SCORE=N",
    multiple=True,
    help="Demand at least this, as in accuracy=0.9.",
)
@click.option(
    "--max",
    "maxima",
    metavar="[ID.]SCORE=N",
    multiple=True,
    help="Demand at most this, as in team.ece=0.05.",
)
def evaluate(
    labels: tuple[str, ...],
    json_file: Path | None,
    report: Path | None,
    compare: Path | None,
    minima: tuple[str, ...],
    maxima: tuple[str, ...],
    **options: Any,
) -> None:
    """Score a model's answers against the labels in a file.

    Exits with 3 if a row failed, or a score misses --min or --max.
    """
    from systemone.evals.dataset import LabelledDataset, label_columns
    from systemone.evals.evaluation import Evaluation, read_evaluation
    from systemone.evals.gates import parse_gates
    from systemone.evals.summary import as_text

    inputs = TableOptions(**options)
    inputs.check_outputs(json_file, report, reading=compare)
    gates = parse_gates(minima, maxima, inputs.template, comparing=compare is not None)
    baseline = read_evaluation(compare) if compare else None
    columns = label_columns(inputs.template, labels)
    dataset = LabelledDataset(inputs.job(columns.values()), columns)
    if baseline:
        baseline.check_overlap(dataset, str(compare))

    run = inputs.run(dataset.job, dataset.predict)
    evaluation = Evaluation.of(run, baseline)
    click.echo(as_text(evaluation))
    with writing():
        if json_file:
            json_file.write_bytes(evaluation.encode())
        if report:
            from systemone.evals.report import render_report

            report.write_text(render_report(evaluation, run), encoding="utf-8")
    failures = [failure for gate in gates for failure in gate.failures(evaluation)]
    for failure in failures:
        click.echo(failure, err=True)
    if failures or run.failures:
        raise SystemExit(EXIT_CHECK_FAILED)
