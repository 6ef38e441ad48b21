"""The real encoder engine on a session with no model: a text's vector is its bag of words."""

import zlib

import numpy as np

from systemone.engines.encoder.engine import OnnxEncoder
from systemone.prompts.length import check_length

DIMENSIONS = 256
WINDOW_TOKENS = 32


class BagOfWords:
    """Tests read `batches`, and make it fail through `failure`."""

    def __init__(self):
        self.tokenizer = self
        self.pairs = None
        self.batches = []
        self.failure = None

    def split(self, text, limit, place):
        tokens = [zlib.crc32(word.encode()) % DIMENSIONS for word in text.lower().split()] or [0]
        check_length(0, len(tokens), limit, place)
        return [tokens[at : at + WINDOW_TOKENS] for at in range(0, len(tokens), WINDOW_TOKENS)]

    def run(self, windows):
        if self.failure:
            raise self.failure
        self.batches.append(windows)
        counts = np.array([np.bincount(it, minlength=DIMENSIONS) for it in windows], np.float32)
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)


def fake_encoder(entry):
    session = BagOfWords()
    encoder = OnnxEncoder(session, f"words of {entry.name}", entry.source, 1_000)
    encoder.session = session
    return encoder
