"""Turns a bundle, which is trusted in nothing, into the settings that serve it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from systemone.bundles.contents import check_contents
from systemone.bundles.manifest import CALIBRATION, CATALOG, MODEL, Manifest, Pins
from systemone.bundles.safety import check_entry, check_model
from systemone.config.catalog import Catalog, Source
from systemone.config.settings import Settings
from systemone.config.yaml_files import convert, read_yaml
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)


class Bundle(Struct, frozen=True):
    """One that has passed every check."""

    folder: Path
    manifest: Manifest

    def settings(self, site: Settings) -> Settings:
        return serving(self.folder, self.manifest.model, self.manifest.backend, site)


def model_or_bundle(models: Sequence[str], bundle: str | None = None) -> dict[str, Any]:
    """The two flags as settings. Either one replaces the other in a file or a variable."""
    return {"model": list(models), "bundle": bundle or ""} if models or bundle else {}


def with_bundle(settings: Settings) -> Settings:
    """The settings that serve `settings.bundle`, once it is checked; without one, the same."""
    if not settings.bundle:
        return settings
    if settings.model:
        raise SetupError("`model` and `bundle` are both given; a bundle names its own, so keep one")
    log.info("Checking the bundle in %s", settings.bundle)
    return open_bundle(Path(settings.bundle)).settings(settings)


def open_bundle(folder: Path, *, wheels: bool = False) -> Bundle:
    # Resolved once, so that a link to the current bundle can move while this one is served.
    folder = folder.expanduser().resolve()
    manifest = check_contents(folder, wheels=wheels)
    path = folder / CATALOG
    entries = convert(read_yaml(path, Catalog), Catalog, str(path)).models
    if [entry.name for entry in entries] != [manifest.model]:
        raise SetupError(f"{path}: must list the manifest's model, {manifest.model!r}, alone")
    (entry,) = entries
    if entry.source != Source(folder=MODEL):
        raise SetupError(f"{path}: `source` points outside the bundle; it must be `folder: model`")
    for name in entry.calibration:
        if name not in manifest.files or not name.startswith(f"{CALIBRATION}/"):
            raise SetupError(f"{path}: {name!r} is not one of the bundle's own calibrations")
    check_entry(entry)
    check_model([folder / name for name in manifest.files if name.startswith(f"{MODEL}/")])
    return Bundle(folder, manifest)


def serving(folder: Path, model: str, pins: Pins, site: Settings) -> Settings:
    """A pin gives way only to a setting that the site has moved from its default."""
    backend = structs.replace(
        site.backend,
        dtype=pins.dtype if site.backend.dtype == "auto" else site.backend.dtype,
        orders=pins.orders if site.backend.orders == 1 else site.backend.orders,
    )
    catalog = str(folder / CATALOG)
    return structs.replace(site, bundle=None, catalog=catalog, model=[model], backend=backend)
