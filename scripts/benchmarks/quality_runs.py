"""A model's label logits for a sample, kept on disk so that a run resumes and a refit is free.

The prompts, the engine and the arithmetic are the server's. The rows are packed into fewer
passes than separate requests would take, and no prompt is read twice.
"""

import base64
import io
import json
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image
from quality_sets import Example, Sample
from tqdm import tqdm

from systemone.config.catalog import load_catalog
from systemone.config.settings import Layout, Settings
from systemone.config.versioned import fingerprint
from systemone.engines.base import Engine, Prefix, ScoreRequest
from systemone.engines.checkpoint import open_checkpoint
from systemone.engines.loading import load_engine
from systemone.heads import logits
from systemone.heads.maps import Floats, Labels
from systemone.prompts.builder import Prompt, PromptBuilder
from systemone.protocol.context import RequestContext
from systemone.protocol.schema import Request

ROWS_AT_ONCE = 12
TOKENS_AT_ONCE = 400


@dataclass
class Setup:
    layout: Layout = "state_first"
    orders: int = 1


@dataclass
class Answers:
    logits: Floats
    labels: Labels
    # The mean that a server computes for a row, once a prefix that all rows share is cached.
    tokens: float


@dataclass
class Job:
    prompt: Prompt
    images: list[str]

    def __post_init__(self) -> None:
        self.tokens = self.prompt.prefix + self.prompt.suffix
        self.key = fingerprint(self.tokens, self.prompt.targets, self.images)


class Model:
    def __init__(self, name: str, cache: Path) -> None:
        self.entry = load_catalog().find(name)
        self._engine: Engine | None = None
        self._chat = open_checkpoint(self.entry).chat
        self._file = cache / f"{self.entry.name}-{fingerprint(self.entry.source)}.jsonl"
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        self._known: dict[str, list[float]] = dict(map(json.loads, lines))

    async def answer(self, setup: Setup, sample: Sample, rows: list[Example]) -> Answers:
        prompter = PromptBuilder(self._chat, setup.layout, setup.orders)
        jobs = []
        for row in rows:
            request = msgspec.convert(row.request | {"questions": {"q": sample.question}}, Request)
            jobs.append([Job(p, row.request.get("images", [])) for p in prompter.build(request)])
        for turn in zip(*jobs, strict=True):  # an order at a time, since those begin alike
            await self._read([job for job in turn if job.key not in self._known], sample.name)
        read = [
            [logits.label_logprobs(self._known[job.key], job.prompt.label_tokens) for job in row]
            for row in jobs
        ]
        shared = jobs[0][0].prompt.prefix == jobs[1][0].prompt.prefix
        tokens = [
            len(row[0].prompt.prefix) * (not shared) + sum(len(j.prompt.suffix) for j in row)
            for row in jobs
        ]
        return Answers(
            np.array([logits.average(orders) for orders in read]),
            np.array([row.label for row in rows]),
            float(np.mean(tokens)),
        )

    async def close(self) -> None:
        if self._engine:
            await self._engine.close()
        self._engine = None

    async def _read(self, jobs: list[Job], title: str) -> None:
        if not jobs:
            return
        engine = self._engine = self._engine or await load_engine(self.entry, Settings())
        places = zip(*(job.tokens[:-1] for job in jobs), strict=False)
        common = len([*takewhile(lambda tokens: len(set(tokens)) == 1, places)])
        own = np.mean([len(job.tokens) - common for job in jobs])
        step = 1 if jobs[0].images else int(np.clip(TOKENS_AT_ONCE // own, 1, ROWS_AT_ONCE))
        self._file.parent.mkdir(parents=True, exist_ok=True)
        title = f"{self.entry.name}, {title}"
        for start in tqdm(range(0, len(jobs), step), title, unit_scale=step, mininterval=10):
            group = jobs[start : start + step]
            if images := group[0].images:
                prompt = group[0].prompt
                photos = [Image.open(io.BytesIO(base64.b64decode(image))) for image in images]
                prefix, reads = (
                    await engine.encode_images(prompt.prefix, photos),
                    [ScoreRequest(prompt.suffix, prompt.targets)],
                )
            else:
                prefix = Prefix(group[0].tokens[:common])
                reads = [ScoreRequest(job.tokens[common:], job.prompt.targets) for job in group]
            readings = await engine.score(prefix, reads, RequestContext())
            new = {job.key: list(r.logprobs) for job, r in zip(group, readings, strict=True)}
            self._known |= new
            with self._file.open("a") as file:
                file.write("".join(json.dumps(item) + "\n" for item in new.items()))
