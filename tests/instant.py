"""The real server on an engine that returns at once: `python -m tests.instant [flags of serve]`.

With `--model smollm2-135m` or another real model it has that model's tokenizer, as a benchmark of
the front end needs. With `--model fake/bytes` it needs no download.
"""

import sys

from systemone.cli import main
from systemone.engines import loading
from systemone.engines.base import ScoreResult
from systemone.engines.checkpoint import open_checkpoint
from tests.fakes import FakeEngine, byte_chat


class InstantEngine(FakeEngine):
    async def score(self, prefix, reads, context):
        return [
            ScoreResult([-1.0] * len(read.targets), len(prefix.tokens) + len(read.suffix), 0, 0)
            for read in reads
        ]


async def load_instant(entry, settings):
    fake = entry.source.hub == "fake/bytes"
    return InstantEngine(byte_chat(entry.prompt) if fake else open_checkpoint(entry).chat)


if __name__ == "__main__":
    loading.load_engine = load_instant  # before `service` imports it
    main(["serve", *sys.argv[1:]])
