"""Replaces a bundle's calibrations and classifiers in place, once they have been tried."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from systemone.config.catalog import Catalog, load_catalog
from systemone.config.settings import Settings
from systemone.config.yaml_files import read_yaml
from systemone.heads.classifier.stored import read_classifier
from systemone.protocol.errors import SetupError
from systemone.service.bundles import manifest as layout
from systemone.service.bundles.classifiers import (
    PROBE_PREFIX,
    BundledClassifiers,
    collect_classifiers,
)
from systemone.service.bundles.copying import (
    calibration_files,
    copy_encoders,
    copy_files,
    write_documents,
)
from systemone.service.bundles.encoders import split_calibrations
from systemone.service.bundles.loading import Bundle, open_bundle
from systemone.service.bundles.manifest import File, Manifest, as_json, as_yaml, read_json
from systemone.service.bundles.probes import Probe, Recording
from systemone.service.bundles.runner import record_probes
from systemone.service.bundles.staging import apply_committed, commit, locked, staging_folder

log = logging.getLogger(__name__)


def update_bundle(
    folder: Path,
    settings: Settings,
    *,
    calibrations: Sequence[str] | None,
    classifiers: Sequence[str] | None,
) -> tuple[Bundle, dict[str, str]]:
    """None keeps the files of that kind. Returns the bundle, and what became of each file."""
    folder = folder.expanduser().resolve()
    with locked(folder):
        changes = apply_committed(folder)  # of an update that was killed
        bundle = open_bundle(folder)
        if calibrations is None and classifiers is None:
            if not changes:
                raise SetupError("give the new files with --calibration or --classifier")
            return bundle, changes
        with staging_folder(folder) as staging:
            update = _Update(bundle, staging, settings)
            if calibrations is not None:
                update.replace_calibrations(calibrations)
            if classifiers is not None:
                update.replace_classifiers(classifiers)
            commit(staging, manifest := update.finish())
        changes |= apply_committed(folder)
    if bundle.manifest.version < layout.VERSION and layout.INSTALL in manifest.files:
        log.warning("The systemone in its wheels is too old to read it now; install this version")
    return Bundle(folder, manifest), changes


class _Update:
    def __init__(self, bundle: Bundle, staging: Path, settings: Settings) -> None:
        self._bundle, self._staging, self._settings = bundle, staging, settings
        self._files = dict(bundle.manifest.files)
        # As written, so that whatever the update does not concern stays as it is.
        self._catalog: dict[str, Any] = read_yaml(bundle.folder / layout.CATALOG, Catalog)
        self._recording = read_json(bundle.folder / layout.PROBES, Recording)
        self._new = BundledClassifiers()
        self._classifiers = bundle.manifest.classifiers
        self._has_new_calibrations = False

    def replace_calibrations(self, paths: Sequence[str]) -> None:
        named = calibration_files(paths)
        self._files = _without(self._files, {layout.CALIBRATION})
        self._files |= copy_files(named, self._staging)
        (model, *encoders), reranker = self._catalog["models"], self._bundle.manifest.reranker
        model["calibration"], of_reranker = split_calibrations(named, reranker)
        for entry in encoders:
            if entry["name"] == reranker:
                entry["calibration"] = of_reranker
        self._has_new_calibrations = bool(named)

    def replace_classifiers(self, paths: Sequence[str]) -> None:
        folder, (model, *encoders) = self._bundle.folder, self._catalog["models"]
        old, new = (
            _encoder_digests([folder / it for it in self._classifiers]),
            _encoder_digests(paths),
        )
        # The bundle's own copy of an encoder is used, so that an update needs no network.
        own = load_catalog(str(folder / layout.CATALOG)).models[: 1 + len(encoders)]
        same = [it for it in own if old.get(it.name) in (None, new.get(it.name))]
        catalog = load_catalog(self._settings.catalog)
        self._new = collect_classifiers(
            paths, structs.replace(catalog, models=same + catalog.models)
        )

        needed = [it for it in self._new.encoders.values() if it.name != model["name"]]
        added = msgspec.to_builtins(copy_encoders(needed, self._staging, self._files))
        replaced = (old.keys() - {self._bundle.manifest.backend.shortlist_encoder}) | new.keys()
        kept = [it for it in encoders if it["name"] not in replaced] + added
        unused = {it["source"]["folder"] for it in encoders} - {
            it["source"]["folder"] for it in kept
        }
        self._catalog["models"] = [model, *kept]
        self._files = _without(self._files, {layout.CLASSIFIER, *unused})
        self._files |= copy_files(self._new.files, self._staging)
        self._classifiers = list(self._new.files)
        for name in [it for it in self._recording.probes if it.startswith(PROBE_PREFIX)]:
            del self._recording.probes[name]

    def finish(self) -> Manifest:
        if self._has_new_calibrations or self._new.files:
            self._recording.probes.update(self._try())
        documents = {
            layout.CATALOG: as_yaml(self._catalog),
            layout.PROBES: as_json(self._recording),
        }
        files = self._files | write_documents(documents, self._staging)
        return structs.replace(
            self._bundle.manifest,
            version=2,
            files=dict(sorted(files.items())),
            classifiers=self._classifiers,
        )

    def _try(self) -> dict[str, Probe]:
        """Loads the bundle as it will be, and returns the probes of its new classifiers.

        The model's probes keep their first recording, which `verify` judges a machine by.
        """
        entries = [
            entry
            | {"source": {"folder": self._path(entry["source"]["folder"])}}
            | {"calibration": list(map(self._path, entry.get("calibration", ())))}
            for entry in self._catalog["models"]
        ]
        # The server will run with the bundle's own settings, whatever this machine's are.
        backend = structs.replace(self._settings.backend, dtype="auto", orders=1)
        serving = self._bundle.settings(structs.replace(self._settings, backend=backend))
        models, requests = serving.model, self._new.probes
        if self._has_new_calibrations or self._new.has_fallback:
            name, probe = next(iter(self._recording.probes.items()))
            requests = requests or {name: probe.request}
        else:  # the language model may be too large for this machine
            models = [next(iter(self._new.encoders))]
        with tempfile.TemporaryDirectory() as scratch:
            (catalog := Path(scratch, layout.CATALOG)).write_bytes(as_yaml({"models": entries}))
            serving = structs.replace(
                serving,
                catalog=str(catalog),
                model=models,
                calibration=[],
                classifier=list(map(self._path, self._classifiers)),
            )
            probes = record_probes(serving, requests).probes
        return {name: probe for name, probe in probes.items() if name in self._new.probes}

    def _path(self, name: str) -> str:
        staged = self._staging / name
        return str(staged if staged.exists() else self._bundle.folder / name)


def _encoder_digests(classifiers: Sequence[str | Path]) -> dict[str, str]:
    records = (read_classifier(path).description.encoder for path in classifiers)
    return {record.name: record.digest for record in records}


def _without(files: dict[str, File], folders: set[str]) -> dict[str, File]:
    return {name: file for name, file in files.items() if name.partition("/")[0] not in folders}
