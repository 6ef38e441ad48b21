import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from systemone.cli.options import calibration_option, classifier_option, engine_options, log_plainly
from systemone.config.settings import Settings

if TYPE_CHECKING:
    from systemone.heads.base import Kind
    from systemone.service.bundles.loading import Bundle

PLATFORMS = ["linux-x86_64-cuda", "linux-aarch64-cuda", "linux-x86_64", "linux-aarch64"]
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]


@click.group()
def bundle() -> None:
    """Pack a model for a site with no network, and check it there."""


@bundle.command()
@click.argument("model")
@click.option("--out", metavar="DIR", required=True, help="A new or empty folder.")
@engine_options
@calibration_option
@classifier_option
@click.option("--reranker", metavar="MODEL", help="A cross-encoder to serve beside MODEL.")
@click.option(
    "--wheels",
    type=click.Choice(PLATFORMS, case_sensitive=False),
    help="Add systemone and its locked dependencies for this platform; cuda adds vLLM.",
)
@click.option(
    "--python",
    type=click.Choice(PYTHONS),
    help="The site's Python, for --wheels.  [default: this one]",
)
def create(
    model: str,
    out: str,
    calibration: tuple[str, ...],
    classifier: tuple[str, ...],
    reranker: str | None,
    wheels: str | None,
    python: str | None,
    **engine: str | None,
) -> None:
    """Write MODEL, its checksums and its answers to a few probe requests into a folder.

    MODEL is a catalog name, a hub id or a folder. The bundle keeps the precision that it is made
    in, so give --dtype the one that the site should run.
    """
    from systemone.service.bundles.create import create as create_bundle
    from systemone.service.bundles.install import Wheels

    if python and not wheels:
        raise click.UsageError("--python is for --wheels; give both or neither")
    settings = _settings(engine, calibration, classifier)
    python = python or "{}.{}".format(*sys.version_info)
    packages = Wheels(wheels, python) if wheels else None
    made = create_bundle(model, Path(out), settings, packages, reranker)
    _describe(made)
    if (settings.backend.dtype, made.manifest.backend.dtype) == ("auto", "float32"):
        click.echo("It runs in float32. For a GPU, make it with --dtype bfloat16 instead.")
    if packages:
        click.echo("To install at the site, in its folder: sh INSTALL.txt")


@bundle.command()
@click.argument("folder", metavar="DIR")
@engine_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    help="How far a probability may move.  [default: by the bundle's precision]",
)
def verify(folder: str, tolerance: float | None, **engine: str | None) -> None:
    """Check a bundle's checksums, then load it and replay its probes."""
    disable_hub_access()
    from systemone.service.bundles.loading import open_bundle
    from systemone.service.bundles.probes import replay

    settings = _settings(engine)
    opened = open_bundle(Path(folder), wheels=True)
    _describe(opened)
    click.echo("Every file matches its checksum.")
    result = replay(opened, settings)
    tolerance = result.tolerance if tolerance is None else tolerance
    click.echo(f"Recorded on {result.recorded_on}\nReplayed on {result.replayed_on}")
    changed = [probe for probe in result.probe_results if not probe.shift <= tolerance]
    width = max(len(probe.probe) for probe in result.probe_results)
    for probe in result.probe_results:
        verdict = click.style("CHANGED", "red") if probe in changed else "ok     "
        click.echo(
            f"  {verdict} {probe.probe:<{width}} moved {probe.shift:.6f}  "
            f"({probe.place}: {probe.recorded:.4f}, now {probe.replayed:.4f})"
        )
    if changed:
        names = ", ".join(f"`{probe.probe}`" for probe in changed)
        made_by = result.recorded_on.versions.get("systemone")
        if made_by != result.replayed_on.versions["systemone"]:
            click.echo(
                f"systemone {made_by} recorded these answers, and may have computed them "
                "differently. The bundle can be served; `systemone bundle create` records it anew."
            )
        raise click.ClickException(
            f"answers moved by over {tolerance:g} in {names}. Run it as it was recorded "
            f"({result.recorded_on.engine}, {result.recorded_on.precision}); or test this setup "
            "with `systemone eval` on your own rows, and allow it with --tolerance"
        )
    click.echo(f"Verified: every answer is within {tolerance:g} of the recording.")


@bundle.command()
@click.argument("folder", metavar="DIR")
@calibration_option
@classifier_option
@click.option("--no-calibration", is_flag=True, help="Remove the earlier calibrations.")
@click.option("--no-classifier", is_flag=True, help="Remove the earlier classifiers.")
@engine_options
def update(
    folder: str,
    calibration: tuple[str, ...],
    classifier: tuple[str, ...],
    no_calibration: bool,
    no_classifier: bool,
    **engine: str | None,
) -> None:
    """Add calibrations or classifiers to a bundle, and leave its weights where they are.

    An earlier file is removed only if the new ones answer all its questions. They are tried first,
    and if one does not fit, the bundle stays as it was.
    """
    from systemone.service.bundles.update import update_bundle

    removed: dict[Kind, bool] = {"calibration": no_calibration, "classifier": no_classifier}
    updated, changes = update_bundle(
        Path(folder),
        _settings(engine),
        calibrations=calibration,
        classifiers=classifier,
        remove=[kind for kind in removed if removed[kind]],
    )
    _describe(updated)
    for name, change in changes.items():
        click.echo(f"  {change:<9}{name}")
    click.echo("A running server takes the new files on `systemone reload`.")


def disable_hub_access() -> None:
    """Some architectures fetch parts that their config names. Call it before the hub's import."""
    os.environ["HF_HUB_OFFLINE"] = "1"


def _settings(
    engine: dict[str, str | None],
    calibration: tuple[str, ...] = (),
    classifier: tuple[str, ...] = (),
) -> Settings:
    from systemone.config.loading import load_settings

    log_plainly()
    flags = {
        "calibration": list(calibration) or None,
        "classifier": list(classifier) or None,
        "backend.engine": engine["engine"],
        "backend.dtype": engine["dtype"],
    }
    return load_settings(engine["config"], flags)


def _describe(bundle: "Bundle") -> None:
    from systemone.engines.checkpoint import sha256_of
    from systemone.service.bundles.manifest import MANIFEST

    manifest = bundle.manifest
    gigabytes = sum(file.bytes for file in manifest.files.values()) / 1e9
    click.echo(
        f"{bundle.folder}: {manifest.model} in {manifest.backend.dtype}, "
        f"{len(manifest.files)} files, {gigabytes:.2f} GB\n"
        f"SHA-256 of its manifest: {sha256_of(bundle.folder / MANIFEST)}"
    )
