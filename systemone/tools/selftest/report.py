"""The outcome of each check, and the JSON report."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from systemone.engines.machine import Machine

# Only `failed` fails the run. A warning is a missed speed target or an inconclusive comparison.
Status = Literal["passed", "warning", "failed", "skipped"]


class Outcome(Struct, frozen=True):
    status: Status
    summary: str
    measured: dict[str, Any] = {}


class EngineDescription(Struct, frozen=True):
    backend: str
    device: str
    precision: str


class Report(Struct, kw_only=True):
    # Of the JSON's layout.
    version: int = 1
    started: datetime
    passed: bool = False
    model: str
    dummy_weights: bool
    machine: Machine
    # None if it did not start.
    engine: EngineDescription | None = None
    checks: dict[str, Outcome] = {}


Listener = Callable[[str, Outcome], None]


def verdict(passed: bool) -> Status:
    return "passed" if passed else "failed"
