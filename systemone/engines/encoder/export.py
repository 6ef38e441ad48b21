"""Converts any kind of encoder to ONNX: `python -m ...export MODEL OUT [PREFIX]`.

It runs as a process of its own, so that a server never holds PyTorch for an encoder's sake.
"""

import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from systemone.engines.base import Vectors
from systemone.engines.encoder import session
from systemone.engines.encoder.checkpoint import is_cross_encoder, is_image_encoder

# Of a model's named prompts, those that suit a state, the best first.
PROMPT_NAMES = ("classification", "Classification", "query")
TRACED_TEXTS = ["A short text.", "Another text, which is a little longer than the first one is."]
# The last is longer than the local attention of ModernBERT and its like.
CHECKED_TEXTS = ["Hi", "Where is my parcel?", " ".join(["Zoë's card 12 was charged TWICE."] * 10)]
TOLERANCE = 1e-3
FILES: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
WEIGHTS = {"attn_implementation": "eager", "dtype": "float32", "use_safetensors": True}


class EmbeddingGraph(torch.nn.Module):
    """The whole model, with its own pooling and dense layers."""

    def __init__(self, model: Any, constants: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.constants = constants

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        features = self.model({**self.constants, "input_ids": tokens, "attention_mask": mask})
        return torch.nn.functional.normalize(features["sentence_embedding"])


class PairGraph(torch.nn.Module):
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


class ImageGraph(torch.nn.Module):
    """From bytes, to the class token of a transformer or the mean of a convolutional network."""

    def __init__(self, model: Any, mean: list[float], deviation: list[float]) -> None:
        super().__init__()
        self.model = model
        self.mean, self.deviation = torch.tensor(mean), torch.tensor(deviation)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        scaled = (pixels.float() / 255 - self.mean) / self.deviation
        return self.pool(self.model(scaled.permute(0, 3, 1, 2)).last_hidden_state)

    @staticmethod
    def pool(hidden: torch.Tensor) -> torch.Tensor:
        pooled = hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))
        return torch.nn.functional.normalize(pooled)


def export_encoder(source: str, out: Path, prefix: str | None = None) -> None:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(source, device="cpu", model_kwargs=WEIGHTS, **FILES)
    if prefix is None:
        named = (
            model.prompts.get(name or "") for name in (model.default_prompt_name, *PROMPT_NAMES)
        )
        prefix = next(filter(None, named), "")
    traced = model.preprocess(TRACED_TEXTS, prompt=prefix)
    constants = {name: value for name, value in traced.items() if not torch.is_tensor(value)}
    inputs = session.Inputs(
        prefix, int(model.max_seq_length or 0), model.tokenizer.pad_token_id or 0
    )
    converted = _save(EmbeddingGraph(model, constants), traced, model.tokenizer, inputs, out)

    split = {text: converted.tokenizer.split(text, sys.maxsize, "state") for text in CHECKED_TEXTS}
    whole = {text: windows[0] for text, windows in split.items() if len(windows) == 1}
    expected = [model.encode(text, prompt=prefix, normalize_embeddings=True) for text in whole]
    _check(converted.run([*whole.values()]), expected)


def export_cross_encoder(source: str, out: Path) -> None:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(source, **FILES)
    model, report = AutoModelForSequenceClassification.from_pretrained(
        source, output_loading_info=True, **WEIGHTS, **FILES
    )
    if missing := sorted(report["missing_keys"]):  # transformers would fill these at random
        raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")
    traced = tokenizer(["A query", "Another?"], TRACED_TEXTS, padding=True, return_tensors="pt")
    has_types = "token_type_ids" in traced and bool(traced["token_type_ids"].any())
    graph = PairGraph(model, tokenizer.sep_token_id if has_types else None)
    inputs = session.Inputs("", _max_tokens(model, tokenizer), tokenizer.pad_token_id or 0, True)
    converted = _save(graph, traced, tokenizer, inputs, out)

    template = converted.pairs
    assert template is not None
    pairs = [("Where is it?", text) for text in CHECKED_TEXTS]
    windows = {pair: template.join(*template.encode(pair)) for pair in pairs}
    whole = {pair: it for pair, it in windows.items() if len(it) <= inputs.window_tokens}
    with torch.inference_mode():
        expected = [model(**tokenizer(*pair, return_tensors="pt")).logits[0] for pair in whole]
    _check(converted.run([*whole.values()]), expected)


def export_image_encoder(source: str, out: Path) -> None:
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(source, **FILES)  # type: ignore[no-untyped-call]
    model = AutoModel.from_pretrained(source, **WEIGHTS, **FILES)
    height, width = processor(np.zeros((500, 500, 3), np.uint8)).pixel_values[0].shape[1:]
    pixels = np.random.default_rng(0).integers(256, size=(3, height, width, 3), dtype=np.uint8)
    graph = ImageGraph(model, processor.image_mean, processor.image_std)
    inputs = session.Inputs("", height, 0, image_size=(width, height))
    converted = _convert(graph, {"pixels": torch.tensor(pixels[:2])}, {0: "windows"}, inputs, out)

    processed = processor([*pixels], do_resize=False, do_center_crop=False, return_tensors="pt")
    with torch.inference_mode():
        expected = graph.pool(model(**processed).last_hidden_state)
    _check(converted.run([*pixels]), [*expected])


def _save(
    graph: torch.nn.Module, traced: Any, tokenizer: Any, inputs: session.Inputs, out: Path
) -> session.Session:
    tokenizer.backend_tokenizer.save(str(out / session.TOKENIZER))
    tensors = {"tokens": traced["input_ids"], "mask": traced["attention_mask"]}
    return _convert(graph, tensors, {0: "windows", 1: "length"}, inputs, out)


def _convert(
    graph: torch.nn.Module,
    tensors: dict[str, torch.Tensor],
    varying_axes: dict[int, str],
    inputs: session.Inputs,
    out: Path,
) -> session.Session:
    torch.onnx.export(
        graph.eval(),
        tuple(tensors.values()),
        out / session.GRAPH,
        input_names=[*tensors],
        dynamic_shapes=[varying_axes] * len(tensors),
        dynamo=True,
        # ONNX Runtime maps such a file, where it would parse and copy weights inside the graph.
        external_data=True,
        verbose=False,
    )
    (out / session.INPUTS).write_bytes(msgspec.json.encode(inputs))
    return session.Session(out)


def _check(batch: Vectors, alone: list[Any]) -> None:
    """Ours is a batch of other shapes than were traced, through our own tokenising and padding."""
    if not (difference := np.abs(batch - np.stack(alone)).max()) <= TOLERANCE:
        raise ValueError(f"its outputs differ by {difference:.3g} after the conversion")


def _max_tokens(model: Any, tokenizer: Any) -> int:
    """RoBERTa and its like number their positions from after the padding token's."""
    embeddings = getattr(model.base_model, "embeddings", None)
    unused = getattr(embeddings, "padding_idx", -1) + 1
    positions = getattr(model.config, "max_position_embeddings", sys.maxsize) - unused
    return int(min(tokenizer.model_max_length, positions))


if __name__ == "__main__":
    model, out, *prefix = sys.argv[1:]
    if is_image_encoder(Path(model)):
        export_image_encoder(model, Path(out))
    elif is_cross_encoder(Path(model)):
        export_cross_encoder(model, Path(out))
    else:
        export_encoder(model, Path(out), *prefix)
