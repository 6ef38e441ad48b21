"""Converts a sentence-transformers model to ONNX: `python -m ...export MODEL OUT [PREFIX]`.

It runs as a process of its own, so that a server never holds PyTorch for an encoder's sake.
"""

import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from systemone.engines.encoder import session

# Of a model's named prompts, those that suit a state, the best first.
PROMPT_NAMES = ("classification", "Classification", "query")
TRACED_TEXTS = ["A short text.", "Another text, which is a little longer than the first one is."]
CHECKED_TEXTS = ["Hi", "Zoë's card, 1234, was charged TWICE. " * 3, "Where is my parcel?"]
TOLERANCE = 1e-3


class Graph(torch.nn.Module):
    """The whole model, with its own pooling and dense layers."""

    def __init__(self, model: SentenceTransformer, constants: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.constants = constants

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        features = self.model({**self.constants, "input_ids": tokens, "attention_mask": mask})
        return torch.nn.functional.normalize(features["sentence_embedding"])


def export(source: str, out: Path, prefix: str | None = None) -> None:
    model = SentenceTransformer(
        source,
        device="cpu",
        local_files_only=True,
        trust_remote_code=False,
        model_kwargs={"attn_implementation": "eager", "dtype": "float32", "use_safetensors": True},
    )
    if prefix is None:
        named = (
            model.prompts.get(name or "") for name in (model.default_prompt_name, *PROMPT_NAMES)
        )
        prefix = next(filter(None, named), "")
    features = model.preprocess(TRACED_TEXTS, prompt=prefix)
    constants = {name: value for name, value in features.items() if not torch.is_tensor(value)}
    torch.onnx.export(
        Graph(model, constants).eval(),
        (features["input_ids"], features["attention_mask"]),
        out / session.GRAPH,
        input_names=["tokens", "mask"],
        dynamic_shapes=[{0: "windows", 1: "length"}] * 2,
        dynamo=True,
        external_data=False,
        verbose=False,
    )
    model.tokenizer.backend_tokenizer.save(str(out / session.TOKENIZER))
    inputs = session.Inputs(
        prefix, int(model.max_seq_length or 0), model.tokenizer.pad_token_id or 0
    )
    (out / session.INPUTS).write_bytes(msgspec.json.encode(inputs))
    _check(model, prefix, session.Session(out))


def _check(model: SentenceTransformer, prefix: str, converted: session.Session) -> None:
    """On other shapes than were traced, through our own tokenising and padding."""
    split = [converted.tokenizer.split(text, sys.maxsize, "state") for text in CHECKED_TEXTS]
    whole = {
        text: windows[0]
        for text, windows in zip(CHECKED_TEXTS, split, strict=True)
        if len(windows) == 1
    }
    expected = model.encode([*whole], prompt=prefix, normalize_embeddings=True)
    if not (difference := np.abs(converted.run([*whole.values()]) - expected).max()) <= TOLERANCE:
        raise ValueError(f"its embeddings differ by {difference:.3g} after the conversion")


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
