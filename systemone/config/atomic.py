"""Replaces a file in one step, so that a crash or a full disk leaves the earlier file whole."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from systemone.protocol.errors import SetupError

# /dev/stdout may lead to a regular file that the shell opened, which must not be replaced.
DESCRIPTOR_FOLDERS = {Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd")}


@contextmanager
def replacing(path: str | os.PathLike[str], *, mode: int | None = None) -> Iterator[Path]:
    """Yields a temporary path to write. It replaces `path` if the block ends without an error.

    The new file has the permissions `mode`, or else those of the file that it replaces.
    """
    given = Path(path).expanduser()
    with write_errors(path):
        if is_stream(given):
            yield given
            return
        target = Path(os.path.realpath(given))  # a symbolic link keeps pointing at the file
        # It keeps the extension, from which some libraries pick the format.
        temporary = target.with_name(f".{secrets.token_hex(6)}.tmp{given.suffix}")
        try:
            _create(temporary, target, mode)
            yield temporary
            sync(temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
        with suppress(OSError):  # some network file systems cannot sync a folder
            sync(target.parent)


def write_file(path: str | os.PathLike[str], content: bytes, *, mode: int | None = None) -> None:
    with replacing(path, mode=mode) as temporary:
        temporary.write_bytes(content)


def check_writable(path: Path) -> None:
    """Raises now what `replacing` would raise only after a long computation."""
    path = path.expanduser()
    with write_errors(path):
        if is_stream(path):
            return
        if not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK | os.X_OK):
            raise SetupError(f"{path}: its folder does not exist, or cannot be written")
        _refuse_read_only(path)


def is_stream(path: Path) -> bool:
    """A device or a pipe, which is written directly because it cannot be replaced."""
    return path.exists() and (not path.is_file() or path.parent in DESCRIPTOR_FOLDERS)


@contextmanager
def write_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Adds the file's name, which the operating system's error for a full disk lacks."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"{path}: cannot be written: {error.strerror or error}") from error


def _create(temporary: Path, target: Path, mode: int | None) -> None:
    _refuse_read_only(target)
    if not target.exists():
        temporary.touch(0o666 if mode is None else mode, exist_ok=False)
        return
    earlier = target.stat()
    temporary.touch(0o600, exist_ok=False)
    # Only root may set the owner, and a FAT drive has no permissions at all.
    with suppress(OSError):
        os.chown(temporary, earlier.st_uid, earlier.st_gid)
    with suppress(OSError):
        temporary.chmod(stat.S_IMODE(earlier.st_mode) if mode is None else mode)


def _refuse_read_only(path: Path) -> None:
    """A rename ignores the permissions of the file that it replaces."""
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "systemone"
