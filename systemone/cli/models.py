import click
import msgspec

from systemone.cli.options import config_option


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print the entries as JSON.")
def models(config: str | None, as_json: bool) -> None:
    """List the catalog."""
    from systemone.config.catalog import load_catalog
    from systemone.config.loading import load_settings

    catalog = load_catalog(load_settings(config).catalog)
    if as_json:
        click.echo(msgspec.json.encode(catalog.models))
        return
    defaults = {catalog.defaults.gpu: " (GPU default)", catalog.defaults.cpu: " (CPU default)"}
    for entry in catalog.models:
        click.echo(click.style(entry.name, bold=True) + defaults.get(entry.name, ""))
        inputs = " and ".join(entry.inputs or ["inputs found at load"])
        click.echo(f"  {entry.source.hub or entry.source.folder}; {inputs}")
        if entry.description:
            click.echo(f"  {entry.description}")
