"""Whether a state is like the rows that a question was certified on."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from systemone.config.catalog import Source
from systemone.engines.base import Legibility, Vectors
from systemone.heads.maps import Flags
from systemone.heads.states import Modality, Reading, StateSchema

# What a kept row is to a question: a row with an option as its label, or one that no option fits.
POSITIVE, UNLABELLED, NEGATIVE = 1, 0, -1
# With more of a text unknown to the encoder, the rest could be taken for any other such text.
MAX_UNKNOWN = 1 / 3
# Below every cosine.
FAR = -2.0


class EncoderRecord(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    # With the exact revision, for a model from the hub.
    source: Source
    # None: the model's own.
    prefix: str | None
    # Of its files and its prefix, so that a copy in another folder is recognised.
    digest: str


class Neighbours(Struct, frozen=True, eq=False):
    """The embedded text, or images, of the rows that are kept."""

    encoder: EncoderRecord
    vectors: np.ndarray
    # A row for each question, and a column for each vector.
    roles: np.ndarray
    # For each question, the cosine that a state needs with its nearest row.
    min_similarity: list[float]
    max_fragments: float

    def is_legible(self, legibility: Legibility) -> bool:
        return legibility.unknown < MAX_UNKNOWN and legibility.fragments <= self.max_fragments


class Scope(Struct, frozen=True, eq=False, omit_defaults=True):
    """Of all the questions of one file."""

    questions: int
    schema: StateSchema
    neighbours: dict[Modality, Neighbours]
    # Only so much of the text is embedded. None: all of it.
    max_characters: int | None = None

    @property
    def encoders(self) -> list[EncoderRecord]:
        return [it.encoder for it in self.neighbours.values()]

    def cosines(self, reading: Reading) -> dict[Modality, Vectors]:
        """With the kept rows, for what the state has."""
        embedded = reading.embeddings.items()
        return {kind: it.vector[None] @ self.neighbours[kind].vectors.T for kind, it in embedded}

    def contains(self, reading: Reading, cosines: dict[Modality, Vectors] | None = None) -> Flags:
        """For each question."""
        inside = np.full(self.questions, self.schema.admits(reading))
        for kind, own in (cosines or self.cosines(reading)).items():
            kept = self.neighbours[kind]
            inside &= kept.is_legible(reading.embeddings[kind].legibility)
            inside &= similarities(own, kept.roles)[0] >= kept.min_similarity
        return inside


def similarities(cosines: Vectors, roles: NDArray[Any]) -> Vectors:
    """For each state and question, the cosine with the nearest row; `FAR` if that is negative."""
    states, overall = np.arange(len(cosines)), cosines.argmax(axis=1)
    found = np.empty((len(cosines), len(roles)), np.float32)
    for question, own in enumerate(roles):
        nearest = overall.copy()
        if (others := own[overall] == UNLABELLED).any():
            nearest[others] = np.where(own == UNLABELLED, FAR, cosines[others]).argmax(axis=1)
        found[:, question] = np.where(own[nearest] == POSITIVE, cosines[states, nearest], FAR)
    return found
