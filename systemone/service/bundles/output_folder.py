"""The folder that a bundle is written into, which is marked unfinished until the end."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from systemone.config.atomic import sync
from systemone.protocol.errors import SetupError
from systemone.service.bundles import manifest
from systemone.service.bundles.integrity import is_system_file

FILES = (manifest.MANIFEST, manifest.CATALOG, manifest.PROBES, manifest.INSTALL)


@contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """An error removes what was written. After a kill, the marker lets the next run clean up."""
    marker, is_new = folder / manifest.UNFINISHED, not os.path.exists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ours = {marker.name, *_folders(folder), *FILES} if marker.exists() else set()
        if unexpected := {name for name in os.listdir(folder) if not is_system_file(name)} - ours:
            raise SetupError(f"{folder}: holds {min(unexpected)}; give --out a new or empty folder")
        with marker.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SetupError(f"{folder}: another run is writing it; wait for that") from None
            try:
                _clear(folder)
                yield
                _flush(folder)
            except BaseException:
                _clear(folder)
                marker.unlink()
                if is_new:
                    with suppress(OSError):
                        folder.rmdir()
                raise
            marker.unlink()
            sync(folder)
    except OSError as error:
        raise SetupError(
            f"{error.filename or folder}: {error.strerror}; no bundle was made"
        ) from error


def _folders(folder: Path) -> list[str]:
    return [name for name in os.listdir(folder) if manifest.ALLOWED_FOLDER.fullmatch(name)]


def _clear(folder: Path) -> None:
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
    for name in _folders(folder):
        shutil.rmtree(folder / name)


def _flush(folder: Path) -> None:
    """Syncs every file, since a USB drive is often unplugged as soon as the command ends."""
    for name in (*_folders(folder), *FILES):
        if (path := folder / name).exists():
            for item in [*path.rglob("*"), path]:
                sync(item)
