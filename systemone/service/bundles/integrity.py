"""Checks a bundle's folder against its manifest for missing, changed, linked or extra files."""

import os
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from systemone.engines.checkpoint import sha256_of
from systemone.protocol.errors import SetupError
from systemone.service.bundles.manifest import (
    ALLOWED_FOLDER,
    MANIFEST,
    UNFINISHED,
    UPDATE,
    WHEELS,
    File,
    Manifest,
    read_manifest,
)

# What file systems and file managers leave on a drive. Nothing reads or imports these.
SYSTEM_FILES = {
    ".DS_Store",
    ".Spotlight-V100",
    ".Trashes",
    ".fseventsd",
    "System Volume Information",
    "Thumbs.db",
    "desktop.ini",
    "lost+found",
}
MAX_PROBLEMS_SHOWN = 20


def check_integrity(folder: Path, *, wheels: bool) -> Manifest:
    """Returns the manifest of an intact bundle. The wheels are checked only with `wheels`."""
    if not os.path.isdir(folder):
        raise SetupError(f"{folder}: is not a folder that this user can open; check the path")
    try:
        found = dict(_walk(folder))
    except OSError as error:
        raise SetupError(f"{error.filename}: cannot be read: {error.strerror}") from error
    if UNFINISHED in found:
        raise SetupError(f"{folder}: was never finished; run `systemone bundle create` again")
    if os.path.lexists(folder / UPDATE / MANIFEST):
        raise SetupError(f"{folder}: its update was cut short; run `systemone bundle update` on it")
    found.pop(UPDATE, None)  # nothing in it is used yet
    if not found.pop(MANIFEST, False):
        raise SetupError(
            f"{folder}: has no {MANIFEST}; copy the whole bundle, "
            "or make one with `systemone bundle create`"
        )
    manifest = read_manifest(folder)
    problems = dict.fromkeys(found.keys() - manifest.files, "is not in the manifest; remove it")
    wanted = {
        name: file
        for name, file in manifest.files.items()
        if wheels or not name.startswith(f"{WHEELS}/")
    }
    with progress_bar("Checking", sum(file.bytes for file in wanted.values())) as bar:
        for name, file in wanted.items():
            if name not in found:
                problems[name] = "is missing; copy it again"
            elif found[name] and (problem := _file_problem(folder / name, file, bar)):
                problems[name] = problem
    problems |= {
        name: "is a link, a device or an unexpected folder; a bundle holds plain files only"
        for name, plain in found.items()
        if not plain
    }
    if problems:
        lines = [f"{name}: {problem}" for name, problem in sorted(problems.items())]
        if (more := len(lines) - MAX_PROBLEMS_SHOWN) > 0:
            lines[MAX_PROBLEMS_SHOWN:] = [f"and {more} more"]
        raise SetupError("\n  ".join([f"{folder}: does not match its manifest", *lines]))
    return manifest


def is_system_file(name: str) -> bool:
    return name in SYSTEM_FILES or name.startswith(
        "._"
    )  # macOS puts one beside each file on a USB drive


def progress_bar(title: str, total_bytes: int) -> "tqdm[None]":
    """Drawn on a terminal only."""
    return tqdm(desc=title, total=total_bytes, unit="B", unit_scale=True, disable=None, leave=False)  # type: ignore[return-value]


def _walk(folder: Path, within: str = "") -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is a plain file. No link is followed."""
    for item in list(os.scandir(folder)):
        name = within + item.name
        if ALLOWED_FOLDER.fullmatch(name) and item.is_dir(follow_symlinks=False):
            yield from _walk(folder / item.name, f"{name}/")
        elif not is_system_file(item.name):
            yield name, item.is_file(follow_symlinks=False)


def _file_problem(path: Path, listed: File, bar: "tqdm[None]") -> str | None:
    try:
        if (size := path.stat().st_size) != listed.bytes:
            return f"has {size:,} bytes, not {listed.bytes:,}; copy it again, unchanged"
        if sha256_of(path, bar.update) != listed.sha256:
            return "has a different SHA-256 from the manifest's; copy it again, unchanged"
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    return None
