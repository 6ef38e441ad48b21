"""Converts a cross-encoder to ONNX: `python -m ...export_pairs MODEL OUT`.

The graph takes the same inputs as a sentence encoder's, so one engine runs both.
"""

import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from systemone.engines.encoder import session

TRACED_PAIRS = [("A query", "A short text."), ("Another query?", "A text that is a little longer.")]
CHECKED_PAIRS = [("Hi", "Zoë's card, 1234, was charged TWICE. " * 3), ("Where is it?", "Here")]
TOLERANCE = 1e-3


class Graph(torch.nn.Module):
    def __init__(self, model: Any, separator: int | None) -> None:
        """`separator` ends the query, for a model that marks each token as query or document."""
        super().__init__()
        self.model = model
        self.separator = separator

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        inputs = {"input_ids": tokens, "attention_mask": mask}
        if self.separator is not None:
            separators = (tokens == self.separator).long()
            inputs["token_type_ids"] = (separators.cumsum(1) - separators > 0).long()
        logits: torch.Tensor = self.model(**inputs).logits
        return logits


def export(source: str, out: Path) -> None:
    files: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    tokenizer: Any = AutoTokenizer.from_pretrained(source, **files)
    model, report = AutoModelForSequenceClassification.from_pretrained(
        source,
        attn_implementation="eager",
        dtype="float32",
        use_safetensors=True,
        output_loading_info=True,
        **files,
    )
    if missing := sorted(report["missing_keys"]):  # transformers would fill these at random
        raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")

    def encode(pairs: list[tuple[str, str]]) -> Any:
        return tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")

    traced = encode(TRACED_PAIRS)
    has_types = "token_type_ids" in traced and bool(traced["token_type_ids"].any())
    torch.onnx.export(
        Graph(model, tokenizer.sep_token_id if has_types else None).eval(),
        (traced["input_ids"], traced["attention_mask"]),
        out / session.GRAPH,
        input_names=["tokens", "mask"],
        dynamic_shapes=[{0: "windows", 1: "length"}] * 2,
        dynamo=True,
        external_data=False,
        verbose=False,
    )
    tokenizer.backend_tokenizer.save(str(out / session.TOKENIZER))
    inputs = session.Inputs("", _max_tokens(model, tokenizer), tokenizer.pad_token_id or 0, True)
    (out / session.INPUTS).write_bytes(msgspec.json.encode(inputs))

    # On other shapes than were traced, through our own tokenising and padding.
    converted = session.Session(out)
    assert converted.pairs is not None
    windows = [converted.pairs.join(*converted.pairs.encode(pair)) for pair in CHECKED_PAIRS]
    with torch.inference_mode():
        expected = model(**encode(CHECKED_PAIRS)).logits.numpy()
    if not (difference := np.abs(converted.run(windows) - expected).max()) <= TOLERANCE:
        raise ValueError(f"its scores differ by {difference:.3g} after the conversion")


def _max_tokens(model: Any, tokenizer: Any) -> int:
    """RoBERTa and its like number their positions from after the padding token's."""
    embeddings = getattr(model.base_model, "embeddings", None)
    unused = getattr(embeddings, "padding_idx", -1) + 1
    positions = getattr(model.config, "max_position_embeddings", sys.maxsize) - unused
    return int(min(tokenizer.model_max_length, positions))


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
