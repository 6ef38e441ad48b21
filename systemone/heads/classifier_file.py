"""A classifier's file: safetensors, with a JSON description in its header. It holds no code."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Struct, structs

from systemone.config.versioned import decode_versioned, fingerprint
from systemone.engines.base import Vectors
from systemone.heads.base import Baseline, Content
from systemone.heads.calibration import Fitted
from systemone.heads.maps import Map
from systemone.heads.predictors import MAX_GAIN, Kernel, KernelRidge, Predictor
from systemone.heads.scope import EncoderRecord, Neighbours, Scope
from systemone.heads.states import StateField, StateSchema
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Choice, Noul, Question, Score

VERSION = 2
HEADER_KEY = "systemone_classifier"
# As `Fallback.below`: the language model answers every row.
ALWAYS = 2.0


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
    # The model that made some or all of the labels, which errors are then counted against.
    teacher: str | None = None


class RowHashes(Struct, frozen=True):
    """They tell whether a state was a training row, and differ from one file to the next."""

    salt: bytes
    # Sorted.
    hashes: np.ndarray

    @classmethod
    def of(cls, digests: list[bytes]) -> "RowHashes":
        # From the rows and not at random, so that the same rows give the same file.
        salt = hashlib.sha256(b"".join(digests)).digest()[:16]
        return cls(salt, np.sort(np.array([_salted(it, salt) for it in digests], np.uint64)))

    def __contains__(self, digest: bytes) -> bool:
        wanted = np.uint64(_salted(digest, self.salt))
        place = np.searchsorted(self.hashes, wanted)
        return wanted in self.hashes[place : place + 1]


def _salted(digest: bytes, salt: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(digest, digest_size=8, salt=salt).digest())


class StoredClassifier(Struct, frozen=True, forbid_unknown_fields=True):
    # Both are under the ids of training.
    questions: dict[str, Question]
    trained: dict[str, TrainedQuestion]
    fallback_model: FallbackModel | None
    scope: Scope
    # The logits, of each option of each question in turn, are `bias` plus each predictor's scores
    # times its row of `scales`.
    predictors: list[Predictor]
    scales: np.ndarray
    bias: np.ndarray
    # None in version 1, whose scope has a vector for every row.
    rows: RowHashes | None


class _Header(Struct):
    version: Literal[1, 2]
    # Of `classifier` and the arrays, which it names by their numbers.
    checksum: str = ""
    classifier: msgspec.Raw = msgspec.Raw()


def encode_classifier(stored: StoredClassifier) -> bytes:
    arrays: dict[str, np.ndarray] = {}

    def name(array: np.ndarray) -> str:
        arrays[key := str(len(arrays))] = np.ascontiguousarray(array)
        return key

    json = msgspec.json.encode(stored, enc_hook=name)
    header = msgspec.json.encode(_Header(2, _checksum(json, arrays), msgspec.Raw(json)))
    return safetensors.numpy.save(arrays, {HEADER_KEY: header.decode()})


def read_classifier(path: str | Path) -> tuple[StoredClassifier, str]:
    """Also returns a digest of its content."""
    json, arrays = _read_safetensors(path)
    noun, maker = "a classifier", "systemone train"
    header = decode_versioned(json, path, _Header, VERSION, noun, maker)
    try:
        if header.version == 1:
            return _upgrade(decode_versioned(json, path, _Version1, 1, noun, maker), arrays)
        if header.checksum != _checksum(bytes(header.classifier), arrays):
            raise ValueError("its checksum differs")
        # A number in a question stays as it was written.
        decoder = msgspec.json.Decoder(
            StoredClassifier, dec_hook=lambda _, name: arrays[name], float_hook=msgspec.Raw
        )
        return decoder.decode(header.classifier), header.checksum[:12]
    except (ValueError, LookupError) as error:
        raise SetupError(f"{path}: is damaged ({error}); copy it again, or train again") from error


def _read_safetensors(path: str | Path) -> tuple[bytes, dict[str, np.ndarray]]:
    remedy, place = "make one with `systemone train`", Path(path).expanduser()
    try:
        if not place.is_file():
            raise SetupError(f"{path}: is not a file; {remedy}")
        place.open("rb").close()  # safetensors reports any failure to open as a missing file
        with safetensors.safe_open(place, "numpy") as file:
            json = (file.metadata() or {}).get(HEADER_KEY, "").encode()
            return json, {name: file.get_tensor(name) for name in file.keys() if json}  # noqa: SIM118
    except PermissionError as error:
        raise SetupError(
            f"{path}: cannot be read by this user; give it to them with chown"
        ) from error
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise SetupError(
            f"{path}: is not a classifier, or is cut off ({error}); {remedy}"
        ) from error


def _checksum(json: bytes, arrays: dict[str, np.ndarray]) -> str:
    whole = hashlib.sha256(json)
    for name, array in sorted(arrays.items()):
        whole.update(f"{name} {array.dtype} {array.shape}".encode())
        whole.update(array.tobytes())
    return whole.hexdigest()


# Version 1: kernel ridge regression on a vector for every row, with no checksum and no fields.

RIDGE = 0.1
CHECKED_ROWS = 64
# The rows are gone, so this is set above what German needs in an English encoder.
MAX_FRAGMENTS = 0.3


class _Version1(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    encoder: EncoderRecord
    # The first this many centres are labelled rows, and the rest are options.
    labelled_centres: int
    min_similarity: float
    teacher: str | None
    fallback_model: FallbackModel | None
    questions: dict[str, TrainedQuestion]


def _upgrade(old: _Version1, arrays: dict[str, np.ndarray]) -> tuple[StoredClassifier, str]:
    mean, centres, weights = (arrays[name] for name in ("mean", "centres", "weights"))
    ends = np.cumsum([len(it.fitted.content.options) for it in old.questions.values()])
    if not _is_sound(old, mean, centres, weights, ends):
        raise ValueError("its parts do not fit together")
    # A row has weights only for the questions that it had a label for.
    roles = np.array([own.any(axis=1) for own in np.hsplit(weights, ends[:-1])], np.int8)
    roles[:, old.labelled_centres :] = 0
    kept = Neighbours(old.encoder, centres, roles, [old.min_similarity] * len(roles), MAX_FRAGMENTS)
    schema = StateSchema([StateField((), "text", ("text", "number"))], is_whole=True)
    stored = StoredClassifier(
        {id: _question_of(it.fitted.content) for id, it in old.questions.items()},
        {id: structs.replace(it, teacher=old.teacher) for id, it in old.questions.items()},
        old.fallback_model,
        Scope(len(roles), schema, {"text": kept}),
        [KernelRidge("text", mean, weights, np.array([MAX_GAIN], np.float32))],
        np.ones((1, ends[-1])),
        np.zeros(ends[-1]),
        None,
    )
    sums = [hashlib.sha256(array.tobytes()).hexdigest() for array in (mean, centres, weights)]
    return stored, fingerprint(old, sums)


def _is_sound(old: _Version1, mean: Vectors, centres: Vectors, weights: Vectors, ends: Any) -> bool:
    """Undamaged weights solve the regression, so they give each row its label back exactly."""
    questions, arrays = old.questions.values(), (mean, centres, weights)
    if not (
        all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays)
        and centres.shape[1:] == mean.shape
        and weights.shape == (len(centres), ends[-1])
        and 0 < old.labelled_centres <= len(centres)
        and (old.fallback_model is not None or not any(it.fallback for it in questions))
        and np.allclose(np.linalg.norm(centres, axis=1), 1, atol=1e-3)
        and np.allclose(centres[: old.labelled_centres].mean(axis=0), mean, atol=1e-4)
    ):
        return False
    kernel = Kernel(centres, mean)
    for question, own in zip(questions, np.hsplit(weights, ends[:-1]), strict=True):
        rows, options = np.flatnonzero(own.any(axis=1)), own.shape[1]
        described = 0 if question.fitted.content.type == "noul" else options
        if len(rows) != question.fitted.rows + described:
            return False
        rows = rows[:: len(rows) // CHECKED_ROWS + 1]
        fitted = kernel(centres[rows], centres[rows] @ centres.T) @ own + RIDGE * own[rows]
        fitted[np.arange(len(rows)), fitted.argmax(axis=1)] -= 1
        if not np.allclose(fitted, -1 / options, atol=0.01):
            return False
    return True


def _question_of(content: Content) -> Question:
    """One that reads as the trained question did."""
    instructions, options = content.instructions or None, content.options
    if content.type == "noul":
        return Noul(instructions=instructions, criteria={"true": options[0], "false": options[1]})
    if content.type == "score":
        return Score(instructions=instructions, criteria=[*options])
    named = zip(content.names, options, strict=True)
    criteria: dict[str, Any] = {name: text[len(name) + 2 :] or None for name, text in named}
    return Choice(instructions=instructions, criteria=criteria)
