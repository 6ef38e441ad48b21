import click

from systemone.cli.bundle import disable_hub_access
from systemone.cli.options import (
    MODEL_HELP,
    calibration_option,
    classifier_option,
    data_dir_option,
    engine_options,
)


@click.command()
@click.option("--model", multiple=True, help=f"Repeat it to serve several. {MODEL_HELP}")
@click.option("--bundle", metavar="DIR", help="Serve this bundle instead of a --model.")
@click.option(
    "--backend-url", metavar="URL", help="Have this OpenAI-compatible server run the --model."
)
@engine_options
@calibration_option
@classifier_option
@data_dir_option
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 takes any free one.  [default: 8000]")
def serve(
    model: tuple[str, ...],
    bundle: str | None,
    backend_url: str | None,
    calibration: tuple[str, ...],
    classifier: tuple[str, ...],
    data_dir: str | None,
    engine: str | None,
    dtype: str | None,
    config: str | None,
    host: str | None,
    port: int | None,
) -> None:
    """Answer decisions over HTTP. SIGHUP reloads the calibrations and classifiers."""
    from systemone.config.loading import load_settings
    from systemone.config.logs import configure_logging
    from systemone.server.lifecycle import run
    from systemone.service.bundles.loading import model_or_bundle, with_bundle
    from systemone.service.service import Service

    flags = {
        **model_or_bundle(model, bundle),
        "calibration": list(calibration) or None,
        "classifier": list(classifier) or None,
        "data_dir": data_dir,
        "backend.url": backend_url,
        "backend.engine": engine,
        "backend.dtype": dtype,
        "server.host": host,
        "server.port": port,
    }
    settings = load_settings(config, flags)
    configure_logging(settings.log)
    if settings.bundle:
        disable_hub_access()
    run(Service(with_bundle(settings)), lambda: with_bundle(load_settings(config, flags)))
