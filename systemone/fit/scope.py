"""Fits a scope: which rows are kept, and how near to one of them a state has to be."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from systemone.engines.base import Vectors
from systemone.fit.embeddings import Embedded
from systemone.heads.certification import NO_OPTION
from systemone.heads.maps import Flags, Labels
from systemone.heads.scope import (
    FAR,
    MAX_UNKNOWN,
    NEGATIVE,
    POSITIVE,
    UNLABELLED,
    Neighbours,
    Scope,
    similarities,
)
from systemone.heads.states import Reading, StateSchema

# In place of an option's index.
NO_LABEL = -1
# They bound a file's size and an answer's latency.
MAX_KEPT_ROWS = 2_048
# The share of states like the labelled rows that are taken to be out of scope.
OUT_OF_SCOPE = 0.025
# Where rows share their texts, a state need not have one of those to the letter.
MAX_MIN_SIMILARITY = 0.95
# Nearly all gibberish has more. The limit is raised where the rows themselves do.
MAX_FRAGMENTS = 0.25
# An English encoder splits fewer than one English text in 30 more than this, and most German ones.
FOREIGN_FRAGMENTS = 0.15
FOREIGN_ROWS = 0.1
CHUNK_ROWS = 1_024


def sample_rows(labels: Mapping[str, Labels], count: int = MAX_KEPT_ROWS) -> Labels:
    """At random, but the rarer one of a row's labels is, the likelier the row."""
    rarity = [
        (own != NO_LABEL) / np.sqrt(np.bincount(own - NO_OPTION))[own - NO_OPTION]
        for own in labels.values()
    ]
    weights = np.max(rarity, axis=0) + 1e-9
    keys = np.random.default_rng(0).exponential(size=len(weights)) / weights
    return np.sort(np.argsort(keys)[:count])


def is_foreign(embedded: Embedded) -> bool:
    """Whether another encoder might read these texts better than this English one."""
    hard = [
        it.unknown >= MAX_UNKNOWN or it.fragments > FOREIGN_FRAGMENTS for it in embedded.legibility
    ]
    return bool(np.mean(hard) > FOREIGN_ROWS)


def fit_scope(
    schema: StateSchema,
    readings: Sequence[Reading],
    labels: Mapping[str, Labels],
    embedded: Sequence[tuple[Embedded, Vectors]],
    kept: Labels,
) -> tuple[Scope, dict[str, Flags]]:
    """Also returns, by question, whether each row is in the scope of the other rows.

    Each encoder comes with the vectors to store: those of the rows `kept`, and then any others.
    """
    every = np.array([*labels.values()])
    roles = np.select([every >= 0, every == NO_OPTION], [POSITIVE, NEGATIVE], UNLABELLED)
    inside = np.tile([schema.admits(it) for it in readings], (len(labels), 1))
    neighbours = {}
    for rows, vectors in embedded:
        present = rows.vectors.any(axis=1)
        own_roles = np.zeros((len(labels), len(vectors)), np.int8)
        own_roles[:, : len(kept)] = (roles * present)[:, kept]
        nearest = _nearest_other(rows.vectors, kept, own_roles[:, : len(kept)])
        cuts = [
            _cut(it[own & present & (it > FAR)])
            for it, own in zip(nearest, every >= 0, strict=True)
        ]
        fragments = np.quantile([it.fragments for it in rows.legibility], 1 - OUT_OF_SCOPE)
        found = Neighbours(
            rows.encoder, vectors, own_roles, cuts, max(MAX_FRAGMENTS, float(fragments))
        )
        legible = np.array([*map(found.is_legible, rows.legibility)])
        inside &= ~present | (legible & (nearest >= np.array(cuts)[:, None]))
        neighbours[rows.modality] = found
    return Scope(len(labels), schema, neighbours), dict(zip(labels, inside, strict=True))


def _nearest_other(vectors: Vectors, kept: Labels, roles: np.ndarray) -> Vectors:
    """A row for each question."""
    found, centres = [], vectors[kept].T
    for start in range(0, len(vectors), CHUNK_ROWS):
        cosines = vectors[start : start + CHUNK_ROWS] @ centres
        own = np.flatnonzero((kept >= start) & (kept < start + CHUNK_ROWS))
        cosines[kept[own] - start, own] = FAR
        found.append(similarities(cosines, roles))
    return np.concatenate(found).T


def _cut(nearest: Vectors) -> float:
    rank = max(0, math.floor(OUT_OF_SCOPE * (len(nearest) + 1)) - 1)
    return min([MAX_MIN_SIMILARITY, *np.sort(nearest)[rank : rank + 1].tolist()])
