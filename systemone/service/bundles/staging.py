"""Changes several files of a bundle so that a crash leaves either the old bundle or the new one.

The new files are prepared in a subfolder, and their manifest is written last. From then on the
change is only renames and deletions, which the next run finishes if this one is killed.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from systemone.config.atomic import sync, write_file
from systemone.protocol.errors import SetupError
from systemone.service.bundles.manifest import MANIFEST, UPDATE, Manifest, as_json, read_manifest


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
def staging_folder(folder: Path) -> Iterator[Path]:
    """It is removed again unless the block has called `commit`."""
    staging = folder / UPDATE
    if os.path.lexists(staging):
        shutil.rmtree(staging)
    staging.mkdir()
    try:
        yield staging
    finally:
        if not (staging / MANIFEST).exists():
            shutil.rmtree(staging, ignore_errors=True)


def commit(staging: Path, manifest: Manifest) -> None:
    for path in staging.rglob("*"):
        sync(path)
    write_file(staging / MANIFEST, as_json(manifest))


def apply_committed(folder: Path) -> dict[str, str]:
    """Moves a committed update into place, if there is one. Returns what became of each file."""
    staging = folder / UPDATE
    if not os.path.lexists(staging / MANIFEST):
        return {}
    old, new = read_manifest(folder).files, read_manifest(staging).files
    changes = dict.fromkeys(old.keys() - new.keys(), "removed")
    changes |= {
        name: "replaced" if name in old else "added" for name in new if new[name] != old.get(name)
    }
    changes = dict(sorted(changes.items())) | {MANIFEST: "replaced"}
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
