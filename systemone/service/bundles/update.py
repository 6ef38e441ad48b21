"""Changes a bundle's calibrations and classifiers in place, once they have been tried.

A crash leaves either the old bundle or the new one. The new files are prepared in a subfolder, and
their manifest is written last. From then on the change is only renames and deletions, which the
next run finishes if this one is killed.
"""

import fcntl
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from systemone.config.atomic import sync, write_file
from systemone.config.catalog import Catalog, load_catalog
from systemone.config.settings import Settings
from systemone.config.yaml_files import read_yaml
from systemone.heads.base import Head, Kind
from systemone.heads.matching import QuestionIndex
from systemone.heads.scope import EncoderRecord
from systemone.heads.store import READERS
from systemone.protocol.errors import SetupError
from systemone.service.bundles import manifest as layout
from systemone.service.bundles.contents import (
    PROBE_PREFIX,
    BundledClassifiers,
    calibration_files,
    collect_classifiers,
    copy_encoders,
    copy_files,
    encoders_needed,
    split_calibrations,
    write_documents,
)
from systemone.service.bundles.loading import Bundle, open_bundle
from systemone.service.bundles.manifest import (
    File,
    Manifest,
    as_json,
    as_yaml,
    read_json,
    read_manifest,
)
from systemone.service.bundles.probes import Probe, Recording, record_probes
from systemone.service.heads import encoder_entry

log = logging.getLogger(__name__)


def update_bundle(
    folder: Path,
    settings: Settings,
    *,
    calibrations: Sequence[str],
    classifiers: Sequence[str],
    remove: Collection[Kind] = (),
) -> tuple[Bundle, dict[str, str]]:
    """Returns the bundle, and what became of each file.

    An earlier file stays unless the new ones answer all its questions, or `remove` has its kind.
    """
    folder = folder.expanduser().resolve()
    with locked(folder):
        changes = _apply_committed(folder)  # of an update that was killed
        bundle = open_bundle(folder)
        if not (calibrations or classifiers or remove):
            if not changes:
                raise SetupError("give the new files with --calibration or --classifier")
            return bundle, changes
        with _staging_folder(folder) as staging:
            update = _Update(bundle, staging, settings)
            if calibrations or "calibration" in remove:
                update.add_calibrations(calibrations, keep="calibration" not in remove)
            if classifiers or "classifier" in remove:
                update.add_classifiers(classifiers, keep="classifier" not in remove)
            _commit(staging, manifest := update.finish())
        changes |= _apply_committed(folder)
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
        self._old_encoders = {it.name: it.digest for it in self._encoders()}

    def add_calibrations(self, paths: Sequence[str], *, keep: bool) -> None:
        (model, *encoders), reranker = self._catalog["models"], self._bundle.manifest.reranker
        old = [name for entry in (model, *encoders) for name in entry.get("calibration", ())]
        kept = self._still_needed("calibration", old, paths) if keep else {}
        taken = [int(number[0]) for name in kept if (number := re.search(r"\d+", name))]
        new = calibration_files(paths, first_number=max(taken, default=0) + 1)
        self._replace_folder(layout.CALIBRATION, kept, new)
        named = kept | new
        model["calibration"], of_reranker = split_calibrations(named, reranker)
        for entry in encoders:
            if entry["name"] == reranker:
                entry["calibration"] = of_reranker
        self._has_new_calibrations = bool(new)

    def add_classifiers(self, paths: Sequence[str], *, keep: bool) -> None:
        others = self._still_needed("classifier", self._classifiers, paths) if keep else {}
        self._new = collect_classifiers([*map(str, others.values()), *paths])
        files = {name: path for name, path in self._new.files.items() if name not in others}
        self._replace_folder(layout.CLASSIFIER, others, files)
        self._classifiers = list(self._new.files)
        unchanged = {PROBE_PREFIX + Path(name).stem for name in others}
        for name in self._recording.probes.keys() - unchanged:
            if name.startswith(PROBE_PREFIX):
                del self._recording.probes[name]

    def _encoders(self) -> list[EncoderRecord]:
        """Those that the calibrations and classifiers need as they now are."""
        calibrations = (it for it in self._files if it.startswith(f"{layout.CALIBRATION}/"))
        return encoders_needed(map(self._path, calibrations), map(self._path, self._classifiers))

    def _replace_encoders(self) -> None:
        folder, (model, *encoders) = self._bundle.folder, self._catalog["models"]
        records = self._encoders()
        old, new = self._old_encoders, {it.name: it.digest for it in records}
        # The bundle's own copy of an encoder is used, so that an update needs no network.
        own = load_catalog(str(folder / layout.CATALOG)).models[: 1 + len(encoders)]
        same = [it for it in own if old.get(it.name) in (None, new.get(it.name))]
        catalog = load_catalog(self._settings.catalog)
        catalog = structs.replace(catalog, models=same + catalog.models)
        needed = [encoder_entry(it, catalog) for it in records if it.name != model["name"]]
        added = msgspec.to_builtins(copy_encoders(needed, self._staging, self._files))
        replaced = (old.keys() - {self._bundle.manifest.backend.shortlist_encoder}) | new.keys()
        kept = [it for it in encoders if it["name"] not in replaced] + added
        unused = {it["source"]["folder"] for it in encoders} - {
            it["source"]["folder"] for it in kept
        }
        self._catalog["models"] = [model, *kept]
        self._files = _without(self._files, unused)

    def _still_needed(
        self, kind: Kind, names: Sequence[str], paths: Sequence[str]
    ) -> dict[str, Path]:
        """Those of the bundle's files that answer a question that none of the new ones does.

        In a file of the same name, a question with the same id is a new wording of it.
        """
        new = [head for path in paths for head in READERS[kind](path)]
        index, ids = QuestionIndex(new), {(head.file, head.id) for head in new}

        def is_replaced(head: Head) -> bool:
            if (found := index.find(head.content)) is None:
                return (head.file, head.id) in ids
            return kind == "classifier" or found.model == head.model

        files = {name: self._bundle.folder / name for name in names}
        return {
            name: path
            for name, path in files.items()
            if not all(map(is_replaced, READERS[kind](str(path))))
        }

    def _replace_folder(self, folder: str, kept: Collection[str], new: dict[str, Path]) -> None:
        files = _without(self._files, {folder}) | {name: self._files[name] for name in kept}
        self._files = files | copy_files(new, self._staging)

    def finish(self) -> Manifest:
        self._replace_encoders()
        if self._has_new_calibrations or self._new.files:
            for name, probe in self._try().items():
                self._recording.probes.setdefault(name, probe)
        documents = {
            layout.CATALOG: as_yaml(self._catalog),
            layout.PROBES: as_json(self._recording),
        }
        files = self._files | write_documents(documents, self._staging)
        return structs.replace(
            self._bundle.manifest,
            version=layout.VERSION,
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
        backend = structs.replace(self._settings.backend, dtype="auto", orders=None)
        serving = self._bundle.settings(structs.replace(self._settings, backend=backend))
        models, requests = serving.model, self._new.probes
        if self._has_new_calibrations or self._new.has_fallback:
            name, probe = next(iter(self._recording.probes.items()))
            requests = requests or {name: probe.request}
        else:  # the language model may be too large for this machine
            models = [it.name for it in self._encoders()][:1] or models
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


def _without(files: dict[str, File], folders: set[str]) -> dict[str, File]:
    return {name: file for name, file in files.items() if name.partition("/")[0] not in folders}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other updates out, and names the file in any error of the operating system."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)
    except BlockingIOError:
        raise SetupError(f"{folder}: another run is updating it; wait for that") from None
    except OSError as error:
        raise SetupError(f"{error.filename or folder}: {error.strerror}") from error


@contextmanager
def _staging_folder(folder: Path) -> Iterator[Path]:
    """It is removed again unless the block has called `_commit`."""
    staging = folder / layout.UPDATE
    if os.path.lexists(staging):
        shutil.rmtree(staging)
    staging.mkdir()
    try:
        yield staging
    finally:
        if not (staging / layout.MANIFEST).exists():
            shutil.rmtree(staging, ignore_errors=True)


def _commit(staging: Path, manifest: Manifest) -> None:
    owner = staging.parent.stat()
    for path in staging.rglob("*"):
        # Only its owner can read a classifier, and root may be updating the server's bundle.
        with suppress(OSError):
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        sync(path)
    write_file(staging / layout.MANIFEST, as_json(manifest))


def _apply_committed(folder: Path) -> dict[str, str]:
    """Moves a committed update into place, if there is one. Returns what became of each file."""
    staging = folder / layout.UPDATE
    if not os.path.lexists(staging / layout.MANIFEST):
        return {}
    old, new = read_manifest(folder).files, read_manifest(staging).files
    changes = dict.fromkeys(old.keys() - new.keys(), "removed")
    changes |= {
        name: "replaced" if name in old else "added" for name in new if new[name] != old.get(name)
    }
    changes = dict(sorted(changes.items())) | {layout.MANIFEST: "replaced"}
    for path in (root / name for root in (folder, staging) for name in changes):
        if path.parent.resolve() != path.parent:
            raise SetupError(f"{path.parent}: is a link; a bundle holds plain files only")
    for name, change in changes.items():
        target = folder / name
        if change == "removed":
            target.unlink(missing_ok=True)
            with suppress(OSError):  # it stops at the first folder that is not empty
                os.removedirs(target.parent)
        elif (staging / name).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(target)
            sync(target.parent)
    shutil.rmtree(staging)
    return changes
