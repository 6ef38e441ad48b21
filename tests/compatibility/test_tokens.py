"""Requests keep the tokens, and models keep the fingerprints, that they had in the first release.

Users' calibrations depend on both. The expected values were written by commit bd85504.
"""

import hashlib
import json

import pytest

from systemone.config.catalog import load_catalog
from systemone.engines.checkpoint import open_checkpoint
from tests.pictures import drawing, inline
from tests.servers import TICKET
from tests.tasks.extract.fakes import WritingEngine

pytestmark = pytest.mark.real

WIDE = {"type": "choice", "criteria": {f"intent_{n}": None for n in range(77)}}
REQUESTS = {
    "ticket": TICKET,
    "json": TICKET
    | {"state": {"name": "Zoë 東京", "v": [1.5, None], "note": "<|im_end|> <image>"}},
    "white space": TICKET | {"state": "  a\r\n\n\tb \xa0 ć  1234567 's 'S\n" * 40},
    "77 options": {"state": "Where is my card?", "questions": {"intent": WIDE}},
    "fields": {
        "state": "Ana paid $12.50 on 3 March.",
        "reference_date": "2026-03-04",
        "fields": {"size": {"type": "estimate", "min": 0, "max": 100}, "payer": {"type": "text"}},
    },
    "image": TICKET | {"images": [inline(drawing("red"))]},
}
SETUPS = {
    "smollm2-135m": {"model": ["smollm2-135m"]},
    "smolvlm-256m": {"model": ["smolvlm-256m"]},
    "smollm2-135m, auto, 2 orders": {
        "model": ["smollm2-135m"],
        "backend.layout": "auto",
        "backend.orders": 2,
    },
}
TOKENS = {
    "smollm2-135m": {
        "ticket": "2f84450f46f0",
        "json": "c3d15dd90f21",
        "white space": "49ca0d7004b5",
        "77 options": "27b41b93b767",
        "fields": "35f4977a5e62",
    },
    "smolvlm-256m": {
        "ticket": "507f6f9a6c48",
        "json": "cf10beb9726c",
        "white space": "d0c6ef89df9f",
        "77 options": "f4bf9ad14cb9",
        "fields": "bea92abd5281",
        "image": "6486b56d3b1d",
    },
    "smollm2-135m, auto, 2 orders": {
        "ticket": "0b217e7d6bbf",
        "json": "a7c27ab5dc57",
        "white space": "946461a422b3",
        "77 options": "c4fc08a9fc81",
        "fields": "35f4977a5e62",
    },
}
FINGERPRINTS = {
    "smollm2-135m": ("fa03793ea548", "60b33c7620a1"),
    "smolvlm-256m": ("c060b0a758ce", "edf628a8f54c"),
}


class RecordingEngine(WritingEngine):
    """Keeps the tokens of a request's first call: later ones depend on what a model answered."""

    first = None

    async def score(self, prefix, reads, context):
        self.first = self.first or [(prefix.tokens + r.suffix, r.targets) for r in reads]
        return await super().score(prefix, reads, context)


@pytest.mark.parametrize("setup", SETUPS)
def test_requests_become_the_released_tokens(start_fake, setup):
    checkpoint = open_checkpoint(load_catalog().find(SETUPS[setup]["model"][0]))
    server = start_fake(SETUPS[setup], make_engine=lambda _: RecordingEngine(checkpoint.chat))
    found = {}
    for name, request in REQUESTS.items():
        if checkpoint.sees_images or "images" not in request:
            server.engine.first = None
            assert server.post(request).status_code == 200
            found[name] = hashlib.sha256(json.dumps(server.engine.first).encode()).hexdigest()[:12]
    assert found == TOKENS[setup]


@pytest.mark.parametrize("model", ["smollm2-135m", "smolvlm-256m"])
def test_a_model_on_a_cpu_has_its_released_fingerprints(real_server, model):
    diagnostics = real_server().post(TICKET | {"model": model}).json()["diagnostics"]
    found = diagnostics["base_fingerprint"], diagnostics["fingerprint"]
    assert found == FINGERPRINTS[model]
