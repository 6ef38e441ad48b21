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
from systemone.config.atomic import write_file

QUESTION_FLAGS = ("questions", "fields", "state", "image", "tags")


@click.command()
@row_options(fields=True)
@label_option
@click.option("--out", type=OUTPUT, required=True, help="The file to write, for --calibration.")
@click.option(
    "--max-error",
    type=float,
    metavar="RATE",
    help="Also certify a threshold: with 95% confidence, the answers that it accepts are wrong "
    "at most this often, as in 0.05.",
)
@click.option(
    "--max-lost",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="For --fields: the share of present values that may come back null. A lower share leaves "
    "more absent ones with a wrong value.  [default: 0.1]",
)
@click.option(
    "--min-recall",
    type=float,
    metavar="SHARE",
    help="In place of --questions, certify a cut-off for /v1/rerank: with 95% confidence, it "
    "keeps this share of the relevant documents, as in 0.95. The label's ID is `relevant`.",
)
@click.option("--query", metavar="COLUMN", help="For --min-recall.  [default: query]")
@click.option("--document", metavar="COLUMN", help="For --min-recall.  [default: document]")
@click.option("--instructions", help="For --min-recall: those that the requests will have.")
def calibrate(
    labels: tuple[str, ...],
    out: Path,
    max_error: float | None,
    max_lost: float | None,
    min_recall: float | None,
    **options: Any,
) -> None:
    """Fit a model's probabilities to the labels in one or more files.

    After an interruption, the same command resumes. Exits with 3 if a row failed, or a threshold
    could not be certified.
    """
    from systemone.fit.evals.calibration import (
        MAX_LOST,
        calibrate_run,
        check_fields,
        check_row_counts,
    )
    from systemone.heads.calibration.stored import encode_calibration

    pairs = {name: options.pop(name) for name in ("query", "document", "instructions")}
    if max_lost is not None and not options["fields"]:
        raise click.UsageError("--max-lost is for --fields.")
    if min_recall is not None:
        if max_error is not None or any(options[it] for it in QUESTION_FLAGS):
            flags = f"--{', --'.join(QUESTION_FLAGS)} or --max-error"
            raise click.UsageError(f"--min-recall is for reranking, and takes no {flags}.")
        return _certify_recall(labels, out, min_recall, options, **pairs)
    if any(pairs.values()):
        raise click.UsageError("--query, --document and --instructions are for --min-recall.")
    if not (options["questions"] or options["fields"]):
        raise click.UsageError("Give --questions or --fields, or for reranking --min-recall.")
    if max_error is not None and not 1e-9 < max_error < 1:
        raise click.BadParameter(
            "give a rate between 0 and 1, as in 0.05", None, None, "--max-error"
        )
    inputs = TableOptions(**options)
    inputs.check_outputs(out)
    check_fields(inputs.template)
    dataset = inputs.dataset(labels)
    check_row_counts(dataset.counts, max_error)

    with inputs.predictions(dataset, out, raw=True) as run:
        calibration, summary = calibrate_run(
            run, max_error, MAX_LOST if max_lost is None else max_lost
        )
        write_file(out, encode_calibration(calibration))
    click.echo(f"{summary}\n\nWrote {out}; load it with --calibration")
    uncertified = max_error and not all(
        q.threshold for q in (calibration.questions | calibration.fields).values()
    )
    if uncertified or run.failures:
        raise SystemExit(EXIT_CHECK_FAILED)


def _certify_recall(
    labels: tuple[str, ...],
    out: Path,
    min_recall: float,
    options: dict[str, Any],
    query: str | None,
    document: str | None,
    instructions: str | None,
) -> None:
    from systemone.fit.evals import relevance
    from systemone.heads.calibration.stored import encode_calibration

    options["state"] = query, document = query or "query", document or "document"
    if not 0 < min_recall < 1:
        problem = "give a share between 0 and 1, as in 0.95"
        raise click.BadParameter(problem, None, None, "--min-recall")
    if query == document:
        raise click.UsageError("--query and --document name the same column.")
    template = relevance.RelevanceTemplate(instructions)
    inputs = TableOptions(**options, template=template, raw_runner=relevance.RelevanceRunner)
    inputs.check_outputs(out)
    dataset = inputs.dataset(labels)
    relevance.sample_relevant(dataset, min_recall)  # too few labels show before a model loads

    with inputs.predictions(dataset, out, raw=True) as run:
        calibration, summary = relevance.certify_run(run, dataset, min_recall)
        write_file(out, encode_calibration(calibration))
    click.echo(f"{summary}\n\nWrote {out}; load it with --calibration")
    if run.failures:
        raise SystemExit(EXIT_CHECK_FAILED)
