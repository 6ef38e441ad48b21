"""One line of the doctor's report."""

from typing import Literal

from msgspec import Struct

GIB = 1 << 30


class Finding(Struct, frozen=True):
    topic: str
    # A problem keeps the server from starting; a warning costs speed or certainty.
    status: Literal["ok", "warning", "problem"]
    fact: str
    remedy: str | None = None


def gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB"
