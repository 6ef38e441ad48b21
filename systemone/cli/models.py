import logging

import click
import msgspec

from systemone.cli.options import config_option

VERDICTS = {True: ("Fits", "green"), False: ("Does not fit", "red"), None: ("Fit unknown", None)}


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print the entries as JSON.")
def models(config: str | None, as_json: bool) -> None:
    """List the catalog, and say which models fit this machine."""
    from systemone.config.catalog import load_catalog
    from systemone.config.loading import load_settings
    from systemone.tools.doctor import catalog_fit

    logging.getLogger("systemone").addHandler(logging.NullHandler())  # `doctor` gives the warnings
    settings = load_settings(config)
    catalog = load_catalog(settings.catalog)
    rows = [(entry, catalog_fit(entry, settings)) for entry in catalog.models]
    if as_json:
        entries = [msgspec.to_builtins(entry) | {"fit": fit} for entry, fit in rows]
        click.echo(msgspec.json.encode(entries))
        return
    defaults = {
        catalog.defaults.gpu: " (GPU default)",
        catalog.defaults.cpu: " (CPU default)",
        catalog.defaults.encoder: " (default encoder)",
    }
    for entry, fit in rows:
        click.echo(click.style(entry.name, bold=True) + defaults.get(entry.name, ""))
        facts = [
            entry.source.hub or entry.source.folder,
            " and ".join(entry.inputs or ["inputs found at load"]),
            entry.licence,
            "on disk" if fit.on_disk else entry.weights_gb and f"{entry.weights_gb} GB to download",
        ]
        click.echo(f"  {'; '.join(str(fact) for fact in facts if fact)}")
        if entry.description:
            click.echo(f"  {entry.description}")
        verdict, colour = VERDICTS[fit.fits]
        click.echo(f"  {click.style(verdict, colour)}: {fit.reason}")
    click.echo("\nTo choose among those that fit, run `systemone compare` on your labelled rows.")
