"""An encoder that has been converted to ONNX, and one forward pass of it."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from tokenizers import Tokenizer

from systemone.engines.base import Vectors, Window
from systemone.engines.encoder.pairs import PairTemplate
from systemone.engines.encoder.windows import WindowTokenizer
from systemone.engines.hardware import usable_cores

GRAPH = "model.onnx"
TOKENIZER = "tokenizer.json"
INPUTS = "inputs.json"

# ONNX Runtime reports to its maker unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Inputs(Struct):
    prefix: str
    window_tokens: int
    padding_token: int
    is_cross_encoder: bool = False
    # Set for an image encoder, which has no tokenizer.
    image_size: tuple[int, int] | None = None


class Session:
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        inputs = msgspec.json.decode((folder / INPUTS).read_bytes(), type=Inputs)
        self.image_size = inputs.image_size
        self.pairs: PairTemplate | None = None
        if inputs.image_size is None:
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
            self.tokenizer = WindowTokenizer(tokenizer, inputs.prefix, inputs.window_tokens)
        if inputs.is_cross_encoder:
            self.pairs = PairTemplate(tokenizer, inputs.window_tokens)
        self._padding_token = inputs.padding_token
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(usable_cores(), 16)
        # A thread that spins while it waits would take its core from the event loop.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = ["CPUExecutionProvider"]
        self._session = onnxruntime.InferenceSession(folder / GRAPH, options, providers)

    def run(self, windows: Sequence[Window]) -> Vectors:
        """One vector for each window."""
        vectors: Vectors = self._session.run(None, self._feed(windows))[0]
        return vectors

    def _feed(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        if self.image_size:
            return {"pixels": np.stack(windows)}
        tokens = np.full((len(windows), max(map(len, windows))), self._padding_token, np.int64)
        mask = np.zeros_like(tokens)
        for row, window in enumerate(windows):
            tokens[row, : len(window)], mask[row, : len(window)] = window, 1
        return {"tokens": tokens, "mask": mask}
