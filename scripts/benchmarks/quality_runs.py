"""A model's answers at temperature 1, kept on disk so that a run resumes and a refit is free."""

import asyncio
import json
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import yaml
from quality_sets import Example, Sample
from tqdm import tqdm

from systemone.backends import connect
from systemone.catalog import PromptFormat, load_catalog
from systemone.fingerprint import PROMPT_VERSION, fingerprint


@dataclass
class Setup:
    model: str
    layout: str = "state_first"
    orders: int = 1
    wording: dict[str, str] = field(default_factory=dict)


class Runs:
    def __init__(self, cache: Path, *, ask: bool) -> None:
        self._cache = cache
        self._ask = ask

    def answers(self, setup: Setup, sample: Sample, rows: list[Example]) -> list[dict[str, Any]]:
        """For each row the response's `answers` and `usage`, and its `seconds`."""
        entry = load_catalog().find(setup.model)
        entry = msgspec.structs.replace(entry, prompt=PromptFormat(**setup.wording))
        key = fingerprint(
            *(PROMPT_VERSION, entry.source, msgspec.structs.astuple(entry.prompt)),
            *(setup.layout, setup.orders),
        )
        file = self._cache / f"{entry.name}-{key}.jsonl"
        bodies = [
            msgspec.json.encode(row.request | {"questions": sample.questions, "temperature": 1})
            for row in rows
        ]
        known = _read(file)
        if missing := [body for body in bodies if fingerprint(body) not in known]:
            if not self._ask:
                raise LookupError(f"{sample.name}, {setup}: {len(missing)} rows are not cached")
            self._cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory() as folder:
                config = _configure(Path(folder), entry, setup)
                asyncio.run(_collect(config, missing, file, f"{entry.name}, {sample.name}"))
            known = _read(file)
        return [known[fingerprint(body)] for body in bodies]


def _read(file: Path) -> dict[str, Any]:
    lines = file.read_text().splitlines() if file.exists() else []
    return {record["request"]: record for record in map(json.loads, lines)}


def _configure(folder: Path, entry: Any, setup: Setup) -> Path:
    (folder / "models.yaml").write_text(yaml.safe_dump({"models": [msgspec.to_builtins(entry)]}))
    backend = {"layout": setup.layout, "orders": setup.orders, "timeout_seconds": 600}
    settings = {"model": entry.name, "catalog": "models.yaml", "backend": backend}
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return folder / "config.yaml"


async def _collect(config: Path, bodies: list[bytes], file: Path, title: str) -> None:
    backend = connect(config=config, timeout=600)
    try:
        await backend.open()
        with file.open("ab", buffering=0) as out:
            for body in tqdm(bodies, title, mininterval=5):
                started = time.perf_counter()
                response = await backend.answer(body)
                record = {
                    "request": fingerprint(body),
                    "seconds": time.perf_counter() - started,
                    "answers": response.answers,
                    "usage": response.usage,
                }
                out.write(msgspec.json.encode(record) + b"\n")
    finally:
        await backend.close()
