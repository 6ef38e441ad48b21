import asyncio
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
from systemone.cli.train import certificate_options, reporting_lost_certificates, shares_by_option
from systemone.config.atomic import write_file

QUESTION_FLAGS = ("questions", "fields", "state", "image", "tags")


@click.command()
@row_options(fields=True)
@label_option
@click.option("--out", type=OUTPUT, required=True, help="The file to write, for --calibration.")
@certificate_options
@click.option(
    "--max-lost",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="For --fields: the share of present values that may come back null. A lower share leaves "
    "more absent ones with a wrong value.  [default: 0.1]",
)
@click.option("--query", metavar="COLUMN", help="For reranking.  [default: query]")
@click.option("--document", metavar="COLUMN", help="For reranking.  [default: document]")
@click.option("--instructions", help="For reranking: those that the requests will have.")
def calibrate(
    labels: tuple[str, ...],
    out: Path,
    max_error: float | None,
    max_lost: float | None,
    min_recall: tuple[str, ...],
    min_precision: tuple[str, ...],
    force: bool,
    **options: Any,
) -> None:
    """Fit a model's probabilities to the labels in one or more files.

    For /v1/rerank, give a bare `--min-recall SHARE` in place of --questions. It certifies a cut-off
    that keeps this share of the relevant documents. The label's ID is `relevant`.

    After an interruption, the same command resumes. Exits with 3 if a row failed, or a threshold
    could not be certified.
    """
    from systemone.fit.calibration import (
        MAX_LOST,
        calibrate_run,
        check_dataset,
        check_fields,
        scope_of,
    )
    from systemone.fit.certificates import check_replaceable, read_goals
    from systemone.heads.calibration import encode_calibration

    pairs = {name: options.pop(name) for name in ("query", "document", "instructions")}
    if max_lost is not None and not options["fields"]:
        raise click.UsageError("--max-lost is for --fields.")
    recall = shares_by_option("--min-recall", min_recall)
    if "" in recall:
        if (
            max_error is not None
            or min_precision
            or len(recall) > 1
            or any(options[it] for it in QUESTION_FLAGS)
        ):
            flags = f"--{', --'.join(QUESTION_FLAGS)} or --max-error"
            raise click.UsageError(
                f"A bare --min-recall is for reranking, and takes no {flags}. For a question, "
                "write ID.OPTION=SHARE."
            )
        return _certify_recall(labels, out, recall[""], force, options, **pairs)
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
    goals = read_goals(
        inputs.template, max_error, recall, shares_by_option("--min-precision", min_precision)
    )
    wanted = check_dataset(dataset, goals)
    if not force:
        check_replaceable(out, wanted)
    scope = asyncio.run(scope_of(dataset, goals, inputs.settings)) if any(goals.values()) else None

    with reporting_lost_certificates(), inputs.predictions(dataset, out, raw=True) as run:
        calibration, summary = calibrate_run(
            run, goals, scope, MAX_LOST if max_lost is None else max_lost
        )
        fitted = calibration.questions | calibration.fields
        certified = {name: wanted[name] for name, it in fitted.items() if it.threshold}
        if not force:
            check_replaceable(out, certified, summary)
        # Short texts can be recovered from a scope's vectors.
        write_file(out, encode_calibration(calibration), mode=0o600 if calibration.scope else None)
    click.echo(f"{summary}\n\nWrote {out}; load it with --calibration")
    if run.failures or any(goals[name] and name not in certified for name in fitted):
        raise SystemExit(EXIT_CHECK_FAILED)


def _certify_recall(
    labels: tuple[str, ...],
    out: Path,
    min_recall: float,
    force: bool,
    options: dict[str, Any],
    query: str | None,
    document: str | None,
    instructions: str | None,
) -> None:
    from systemone.fit.certificates import check_replaceable
    from systemone.fit.evals import relevance
    from systemone.heads.calibration import encode_calibration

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
    if not force:
        check_replaceable(out, {}, cut_off=True)

    with inputs.predictions(dataset, out, raw=True) as run:
        calibration, summary = relevance.certify_run(run, dataset, min_recall)
        write_file(out, encode_calibration(calibration))
    click.echo(f"{summary}\n\nWrote {out}; load it with --calibration")
    if run.failures:
        raise SystemExit(EXIT_CHECK_FAILED)
