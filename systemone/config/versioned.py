"""What identifies a stored file: its version, and the fingerprint of what it was made with."""

import hashlib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from systemone.protocol.errors import SetupError
from systemone.protocol.messages import locate
from systemone.protocol.strict_json import BOM

T = TypeVar("T")


class _Versioned(Struct):
    version: int


def read_versioned(
    path: str | Path, kind: type[T], version: int, noun: str, maker: str, **options: Any
) -> T:
    """`noun` has its article, and `maker` is the command that writes such files."""
    try:
        data = Path(path).expanduser().read_bytes().removeprefix(BOM)
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
    return decode_versioned(data, path, kind, version, noun, maker, **options)


def decode_versioned(
    data: bytes,
    path: str | Path,
    kind: type[T],
    version: int,
    noun: str,
    maker: str,
    **options: Any,
) -> T:
    try:
        if (found := msgspec.json.decode(data, type=_Versioned).version) > version:
            raise SetupError(
                f"{path}: is {noun} of version {found}, and this program reads version "
                f"{version}; upgrade systemone, or make it again with `{maker}`"
            )
        decoded: T = msgspec.json.decode(data, type=kind, **options)
        return decoded
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = str(error)
        if isinstance(error, msgspec.ValidationError):
            problem = ": ".join(filter(None, locate(error)))
        raise SetupError(f"{path}: is not {noun} ({problem}); make one with `{maker}`") from error


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:12]
