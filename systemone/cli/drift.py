import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from systemone.cli.options import (
    calibration_option,
    classifier_option,
    data_dir_option,
    find_settings,
)
from systemone.cli.rows import EXIT_CHECK_FAILED, TableOptions, row_options
from systemone.cli.terminal import NAME_WIDTH, printable
from systemone.protocol.drift import DriftReport, QuestionDrift, Share, Signal
from systemone.protocol.errors import SetupError, shorten

MAX_OPTIONS_SHOWN = 8

# The flags that need no FILE.
SERVER_FLAGS = {"url", "api_key", "timeout", "config", "encoding"}


@click.command()
@row_options(fields=False, files="optional")
@calibration_option
@classifier_option
@data_dir_option
@click.option("--json", "as_json", is_flag=True, help="Print a report as one line of JSON.")
def drift(file: tuple[Path, ...], data_dir: str | None, as_json: bool, **options: Any) -> None:
    """Compare recent answers with those at training time. It needs no labels.

    Without FILE it reports on the latest answers of the server at --url, or of each server that
    uses the data folder. With FILE it answers those rows. Exits with 3 if a question has drifted
    or a row failed.
    """

    failed = 0
    if file:
        report, failed = _of_files(file, options)
        reports = [("", report)]
    elif any(value for name, value in options.items() if name not in SERVER_FLAGS):
        raise click.UsageError("Give a FILE of new rows, or only --url, --data-dir or --config.")
    elif options["url"]:
        reports = [("", asyncio.run(_of_url(options)))]
    else:
        reports = _of_local_servers(data_dir, options["config"])
    for url, report in reports:
        heading = f"{url}\n\n" if len(reports) > 1 else ""
        click.echo(msgspec.json.encode(report) if as_json else heading + format_drift(report))
    if failed or any(it.drifted for _, report in reports for it in report.questions):
        raise SystemExit(EXIT_CHECK_FAILED)


def _of_files(files: tuple[Path, ...], options: dict[str, Any]) -> tuple[DriftReport, int]:
    from systemone.fit.evals.drift import measure_drift

    if not options["questions"]:
        raise click.UsageError("With FILE, give --questions.")
    if options["url"] and not options["calibration"]:
        raise click.UsageError(
            "With FILE, --url needs --calibration. A classifier needs no server: give --classifier."
        )
    inputs = TableOptions(files, **options)
    with inputs.journal(job := inputs.job(), job.digest) as journal:
        return inputs.run(job, partial(measure_drift, journal))


async def _of_url(options: dict[str, Any]) -> DriftReport:
    from systemone.sdk.backends import connect
    from systemone.sdk.client import Client

    client = connect(**{name: options[name] for name in ("url", "api_key", "timeout")})
    assert isinstance(client, Client)
    try:
        return await client.drift()
    finally:
        await client.close()


def _of_local_servers(data_dir: str | None, config: str | None) -> list[tuple[str, DriftReport]]:
    from systemone.config.loading import data_folder
    from systemone.server.control import ask_servers

    replies = ask_servers(data_folder(find_settings(data_dir, config)), "drift")
    if refusal := next((reply for reply in replies if not reply.ok), None):
        raise SetupError(f"{refusal.url}: {refusal.text}")
    return [(it.url, msgspec.json.decode(it.text, type=DriftReport)) for it in replies]


def format_drift(report: DriftReport) -> str:
    blocks = ["\n".join(_block(question)) for question in report.questions]
    return "\n\n".join(blocks) or "No calibration or classifier is loaded."


def _block(it: QuestionDrift) -> Iterator[str]:

    yield f"{click.style(printable(it.question), bold=True)}: {_verdict(it)}"
    yield (
        f"  {it.kind} {printable(it.file)}; {it.recent_answers:,} answers against "
        f"{it.training_rows:,} training rows"
    )
    if not it.recent_answers:
        return
    moved = sorted(it.answers, key=lambda name: -abs(_change(it.answers[name])))
    options = {
        name: f"  {shorten(printable(name), NAME_WIDTH)}"
        for name in (moved[:MAX_OPTIONS_SHOWN] if len(moved) > MAX_OPTIONS_SHOWN else it.answers)
    }
    width = max(map(len, ["out of scope", *options.values()]))
    yield f"  {'':<{width}}  training  recent"
    for name, share in (("accepted", it.accepted), ("out_of_scope", it.out_of_scope)):
        if share:
            title = name.replace("_", " ")
            yield f"  {title:<{width}}{_shares(share)}{_test(it.signals[name])}"
    if answers := it.signals.get("answers"):
        yield f"  {'answers':<{width}}{f'{answers.change:.1%} moved':>18}{_test(answers)}"
    else:
        yield "  answers (this file has no training shares; calibrate again to record them)"
    for name, title in options.items():
        yield f"  {title:<{width}}{_shares(it.answers[name])}"
    if left := len(moved) - len(options):
        yield f"    and {left} more options"


def _verdict(it: QuestionDrift) -> str:
    from systemone.service.drift.statistics import MIN_ANSWERS

    if it.drifted:
        return click.style("drift", "red")
    if it.recent_answers < MIN_ANSWERS:
        return f"too few answers to tell; the tests need {MIN_ANSWERS}"
    return "no drift" if it.signals else "nothing to compare with"


def _change(share: Share) -> float:
    return (share.recent or 0) - (share.training or 0)


def _shares(share: Share) -> str:
    training = "" if share.training is None else f"{share.training:.1%}"
    return f"{training:>10}{share.recent:>8.1%}"


def _test(signal: Signal) -> str:
    if signal.p_value is None:
        return ""
    p_value = "p < 0.0001" if signal.p_value < 1e-4 else f"p = {signal.p_value:.2g}"
    return f"  {p_value}" + click.style("  drift", "red") * signal.drifted
