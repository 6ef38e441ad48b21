import asyncio
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from systemone.cli.listings import find_database
from systemone.cli.options import calibration_option, classifier_option, data_dir_option
from systemone.cli.rows import EXIT_CHECK_FAILED, TableOptions, row_options
from systemone.protocol.drift import DriftReport
from systemone.protocol.errors import SetupError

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
    from systemone.cli.drift_text import format_drift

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
    from systemone.server.control import ask_servers

    replies = ask_servers(find_database(data_dir, config).path.parent, "drift")
    if refusal := next((reply for reply in replies if not reply.ok), None):
        raise SetupError(f"{refusal.url}: {refusal.text}")
    return [(it.url, msgspec.json.decode(it.text, type=DriftReport)) for it in replies]
