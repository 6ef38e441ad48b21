"""Validates a bundle as untrusted input, and returns the settings that serve it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from systemone.config.catalog import Catalog, Source
from systemone.config.settings import Settings
from systemone.config.yaml_files import convert, read_yaml
from systemone.protocol.errors import SetupError
from systemone.service.bundles.integrity import check_integrity
from systemone.service.bundles.manifest import (
    CALIBRATION,
    CATALOG,
    ENCODER_FOLDER,
    MODEL,
    Manifest,
    PinnedSettings,
)
from systemone.service.bundles.safety import check_entry, check_model

log = logging.getLogger(__name__)


class Bundle(Struct, frozen=True):
    """A bundle that has passed every check."""

    folder: Path
    manifest: Manifest

    def settings(self, settings: Settings) -> Settings:
        """The classifiers of `settings` load after the bundle's own, and so replace them."""
        own = [str(self.folder / name) for name in self.manifest.classifiers]
        settings = structs.replace(settings, classifier=[*own, *settings.classifier])
        models = [self.manifest.model, *filter(None, [self.manifest.reranker])]
        return serving_settings(self.folder, models, self.manifest.backend, settings)


def model_or_bundle(models: Sequence[str], bundle: str | None = None) -> dict[str, Any]:
    """`--model` and `--bundle` as settings. Either flag overrides both in a file or variable."""
    return {"model": list(models), "bundle": bundle or ""} if models or bundle else {}


def with_bundle(settings: Settings) -> Settings:
    """Checks `settings.bundle`, if it is set, and returns the settings that serve it."""
    if not settings.bundle:
        return settings
    if settings.model:
        raise SetupError("`model` and `bundle` are both given; a bundle names its own, so keep one")
    log.info("Checking the bundle in %s", settings.bundle)
    return open_bundle(Path(settings.bundle)).settings(settings)


def open_bundle(folder: Path, *, wheels: bool = False) -> Bundle:
    # Resolved once, so that a symlink can be repointed while this bundle is served.
    folder = folder.expanduser().resolve()
    manifest = check_integrity(folder, wheels=wheels)
    path = folder / CATALOG
    entries = convert(read_yaml(path, Catalog), Catalog, str(path)).models
    if [entry.name for entry in entries if entry is entries[0] or not entry.encoder] != [
        manifest.model
    ]:
        raise SetupError(f"{path}: must list the manifest's model, {manifest.model!r}, alone")
    for name in filter(None, [manifest.reranker, manifest.backend.shortlist_encoder]):
        if name not in [entry.name for entry in entries]:  # it would be fetched from outside
            raise SetupError(f"{path}: does not list {name!r}, which the manifest names")
    for entry in entries:
        place = MODEL
        if entry is not entries[0]:
            named = ENCODER_FOLDER.fullmatch(entry.source.folder or "")
            place = named[0] if named else "encoder-HASH"
        if entry.source != Source(folder=place) or f"{place}/config.json" not in manifest.files:
            problem = f"`source` points outside the bundle; it must be `folder: {place}`"
            raise SetupError(f"{path}: {problem}")
        for name in entry.calibration:
            if name not in manifest.files or not name.startswith(f"{CALIBRATION}/"):
                raise SetupError(f"{path}: {name!r} is not one of the bundle's own calibrations")
        check_entry(entry)
        check_model([folder / name for name in manifest.files if name.startswith(f"{place}/")])
    return Bundle(folder, manifest)


def serving_settings(
    folder: Path, models: list[str], pinned: PinnedSettings, settings: Settings
) -> Settings:
    """The bundle's pinned settings apply unless the user has set a non-default value."""
    backend = structs.replace(
        settings.backend,
        dtype=pinned.dtype if settings.backend.dtype == "auto" else settings.backend.dtype,
        orders=pinned.orders if settings.backend.orders == 1 else settings.backend.orders,
        allow_unsupported_checkpoint=pinned.allow_unsupported_checkpoint
        or settings.backend.allow_unsupported_checkpoint,
        shortlist=settings.backend.shortlist or pinned.shortlist,
        shortlist_encoder=settings.backend.shortlist_encoder or pinned.shortlist_encoder,
    )
    catalog = str(folder / CATALOG)
    return structs.replace(settings, bundle=None, catalog=catalog, model=models, backend=backend)
