"""A classifier's file: safetensors, with a JSON description in its header. It holds no code."""

from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Struct

from systemone.config.catalog import Source
from systemone.config.versioned import decode_versioned
from systemone.engines.base import Vectors
from systemone.heads.base import Baseline
from systemone.heads.calibration import Fitted
from systemone.heads.maps import Map
from systemone.protocol.errors import SetupError

VERSION = 1
HEADER_KEY = "systemone_classifier"
# As `Fallback.below`: the language model answers every row.
ALWAYS = 2.0


class EncoderRecord(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    # With the exact revision, for a model from the hub.
    source: Source
    # None: the model's own.
    prefix: str | None
    # Of its files and its prefix, so that a copy in another folder is recognised.
    digest: str


class FallbackModel(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    # As it was given to `--fallback`.
    given: str
    base_fingerprint: str


class Fallback(Struct, frozen=True, forbid_unknown_fields=True):
    # The language model is asked where the classifier's probability is lower, and where the state
    # is out of scope.
    below: float
    # For the language model's logits.
    map: Map


class TrainedQuestion(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    # The map turns the classifier's logits into probabilities. The threshold holds for the
    # language model's answers too.
    fitted: Fitted
    baseline: Baseline
    fallback: Fallback | None = None


class Description(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    encoder: EncoderRecord
    # The first this many centres are labelled rows. A state is in scope when its cosine with one
    # of them is at least `min_similarity`.
    labelled_centres: int
    min_similarity: float
    # The model that made the labels, which errors are then counted against.
    teacher: str | None
    fallback_model: FallbackModel | None
    # Under the ids that they had in training, for people to read.
    questions: dict[str, TrainedQuestion]


class StoredClassifier(Struct, frozen=True):
    description: Description
    mean: Vectors
    centres: Vectors
    # A row for each centre, and a column for each option of each question in turn.
    weights: Vectors


def encode_classifier(stored: StoredClassifier) -> bytes:
    arrays = {"mean": stored.mean, "centres": stored.centres, "weights": stored.weights}
    return safetensors.numpy.save(
        {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()},
        {HEADER_KEY: msgspec.json.encode(stored.description).decode()},
    )


def read_classifier(path: str | Path) -> StoredClassifier:
    remedy = "make one with `systemone train`"
    if not Path(path).expanduser().is_file():
        raise SetupError(f"{path}: is not a file; {remedy}")
    try:
        with safetensors.safe_open(Path(path).expanduser(), "numpy") as file:
            header = (file.metadata() or {}).get(HEADER_KEY, "").encode()
            description = decode_versioned(
                header, path, Description, VERSION, "a classifier", "systemone train"
            )
            arrays = [file.get_tensor(name) for name in ("mean", "centres", "weights")]
    except (OSError, safetensors.SafetensorError) as error:
        raise SetupError(
            f"{path}: is not a classifier, or is cut off ({error}); {remedy}"
        ) from error
    stored = StoredClassifier(description, *arrays)
    if not _is_consistent(stored):
        raise SetupError(f"{path}: is damaged, since its parts do not fit together; copy it again")
    return stored


def _is_consistent(stored: StoredClassifier) -> bool:
    description, arrays = stored.description, (stored.mean, stored.centres, stored.weights)
    questions = description.questions.values()
    columns = sum(len(question.fitted.content.options) for question in questions)
    return (
        [array.ndim for array in arrays] == [1, 2, 2]
        and all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays)
        and stored.centres.shape[1] == len(stored.mean)
        and stored.weights.shape == (len(stored.centres), columns)
        and 0 < description.labelled_centres <= len(stored.centres)
        and (description.fallback_model is not None or not any(it.fallback for it in questions))
    )
