"""The real encoder engine on a session with no model: a text's vector is its bag of words."""

import re
import zlib
from pathlib import Path

import numpy as np

from systemone.engines.base import Legibility
from systemone.engines.encoder.checkpoint import is_cross_encoder, is_image_encoder
from systemone.engines.encoder.engine import OnnxEncoder
from systemone.prompts.length import check_length

DIMENSIONS = 256
WINDOW_TOKENS = 32
SEPARATOR = -1


class BagOfWords:
    """Tests read `batches`, and make it fail through `failure`."""

    image_size = None

    def __init__(self):
        self.tokenizer = self
        self.pairs = None
        self.batches = []
        self.failure = None

    def split(self, text, limit, place):
        tokens = [zlib.crc32(word.encode()) % DIMENSIONS for word in text.lower().split()] or [0]
        check_length(0, len(tokens), limit, place)
        return [tokens[at : at + WINDOW_TOKENS] for at in range(0, len(tokens), WINDOW_TOKENS)]

    def legibility(self, text):
        return Legibility(unknown=sum(not it.isascii() for it in text) / max(len(text), 1))

    def run(self, windows):
        if self.failure:
            raise self.failure
        self.batches.append(windows)
        counts = np.array([np.bincount(it, minlength=DIMENSIONS) for it in windows], np.float32)
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)


class SharedWords(BagOfWords):
    """A cross-encoder: the logit is the number of the query's words in the document, less 2."""

    window_tokens = WINDOW_TOKENS

    def __init__(self):
        super().__init__()
        self.pairs = self

    def encode(self, texts):
        return [[zlib.crc32(word.encode()) for word in text.lower().split()] for text in texts]

    def join(self, query, document):
        return [*query, SEPARATOR, *document]

    def run(self, windows):
        self.batches.append(windows)
        cuts = [window.index(SEPARATOR) if SEPARATOR in window else 0 for window in windows]
        shared = [{*it[:cut]} & {*it[cut:]} for it, cut in zip(windows, cuts, strict=True)]
        return np.array([[len(words) - 2] for words in shared], np.float32)


class Colours(BagOfWords):
    """An image encoder: the vector is the mean colour, from the middle of the range."""

    image_size = (4, 4)

    def run(self, windows):
        self.batches.append(windows)
        colours = np.mean(windows, axis=(1, 2), dtype=np.float32) - 127.3
        return colours / np.linalg.norm(colours, axis=1, keepdims=True)


class Entailment(SharedWords):
    """An NLI model: a premise entails a hypothesis by the words that they share."""

    window_tokens = 64

    def encode(self, texts):
        return super().encode([re.sub(r"\W", " ", text) for text in texts])

    def run(self, windows):
        return np.hstack([4 * super().run(windows), np.zeros((len(windows), 1), np.float32)])


def fake_encoder(entry):
    is_nli = entry.tasks == ["decide", "rerank"]
    folder = entry.source.folder
    scores_pairs = entry.tasks == ["rerank"] or (folder and is_cross_encoder(Path(folder)))
    sees = entry.inputs == ["image"] or (folder and is_image_encoder(Path(folder)))
    session = SharedWords() if scores_pairs else Colours() if sees else BagOfWords()
    session = Entailment() if is_nli else session
    encoder = OnnxEncoder(session, f"words of {entry.name}", entry.source, 1_000)
    encoder.session, encoder.entailment_label = session, 0 if is_nli else None
    return encoder
