"""Replaces a file in one step, so that a crash or a full disk leaves the earlier file whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from systemone.protocol.errors import SetupError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path to write. It replaces `path` if the block ends without an error."""
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():
            yield given  # a device or a pipe, such as /dev/stdout, cannot be replaced
            return
        target = given.resolve()  # a symbolic link keeps pointing at the file
        temporary = target.with_name(f".{secrets.token_hex(6)}.tmp{target.suffix}")
        try:
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"{path}: cannot be written: {error.strerror or error}") from error


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)
