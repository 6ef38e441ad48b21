import logging

import click
import msgspec

from systemone.cli.options import MODEL_HELP, engine_options
from systemone.config.settings import Settings

COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@click.option("--model", multiple=True, help=f"Repeat it for several. {MODEL_HELP}")
@click.option("--bundle", metavar="DIR", help="Check this bundle instead of a --model.")
@engine_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor(
    model: tuple[str, ...],
    bundle: str | None,
    engine: str | None,
    dtype: str | None,
    config: str | None,
    as_json: bool,
) -> None:
    """Check the driver, the versions, and whether a model fits.

    Loads no model. Exits with 1 where it finds a problem.
    """
    from systemone.config.loading import load_settings
    from systemone.service.bundles.loading import model_or_bundle, with_bundle
    from systemone.tools.doctor import run_checks

    def get_settings() -> Settings:
        flags = {**model_or_bundle(model, bundle), "backend.engine": engine, "backend.dtype": dtype}
        return with_bundle(load_settings(config, flags))

    logging.getLogger("systemone").addHandler(logging.NullHandler())  # the report says it all
    findings = list(run_checks(get_settings))
    if as_json:
        click.echo(msgspec.json.encode(findings))
    else:
        for finding in findings:
            status = click.style(f"{finding.status:<8}", COLOURS[finding.status])
            click.echo(f"{status} {finding.topic:<9} {finding.fact}")
            if finding.remedy:
                click.echo(f"{'':<18} Remedy: {finding.remedy}")
    if any(finding.status == "problem" for finding in findings):
        raise SystemExit(1)
