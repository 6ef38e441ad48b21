"""Opens an encoder's ONNX form from the cache, converting the model first if it is not there."""

import contextlib
import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from systemone.config.atomic import cache_folder
from systemone.config.versioned import fingerprint
from systemone.engines.encoder import checkpoint
from systemone.engines.encoder.session import Session
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)

# Raise this with any change to `export` after which an earlier conversion would be wrong.
FORMAT = 1
CHECKSUM = "checksum"


def open_session(name: str, source: Path, digest: str, prefix: str | None) -> Session:
    cached = cache_folder() / "encoders" / fingerprint(FORMAT, digest, prefix)
    with contextlib.suppress(OSError):
        if (cached / CHECKSUM).read_bytes() == _checksum(cached):
            return Session(cached)
        log.warning("%s: is damaged, so it is made again", cached)
    checkpoint.verify(source)
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
    # On a read-only system the model is converted at every start.
    keep = os.access(cached.parent, os.W_OK)
    log.info("Converting %s to ONNX%s", name, ", which is done only once" if keep else "")
    with tempfile.TemporaryDirectory(dir=cached.parent if keep else None) as temporary:
        (converted := Path(temporary, "encoder")).mkdir()
        _export(name, source, converted, prefix)
        session = Session(converted)
        if keep:
            (converted / CHECKSUM).write_bytes(_checksum(converted))
            shutil.rmtree(cached, ignore_errors=True)
            with contextlib.suppress(OSError):  # another process was first
                converted.rename(cached)
    return session


def _checksum(folder: Path) -> bytes:
    whole = hashlib.sha256()
    for path in sorted({*folder.iterdir()} - {folder / CHECKSUM}):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest().encode()


def _export(name: str, source: Path, out: Path, prefix: str | None) -> None:
    command = [sys.executable, "-m", "systemone.engines.encoder.export", str(source), str(out)]
    done = subprocess.run(
        command if prefix is None else [*command, prefix],
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        log.debug("Converting %s failed:\n%s", name, done.stderr)
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise SetupError(f"{name} could not be converted to ONNX: {cause}")
