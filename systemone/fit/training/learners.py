"""The candidates for a classifier. Each scores every row by a fit that did not see its label."""

import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from scipy import linalg, sparse
from sklearn.svm import LinearSVC

from systemone.engines.base import Vectors
from systemone.engines.hardware import usable_cores
from systemone.fit.embeddings import Embedded
from systemone.fit.maps import folds, threads
from systemone.heads import features
from systemone.heads.certification import NO_OPTION
from systemone.heads.maps import Flags, Labels
from systemone.heads.predictors import (
    MAX_DEPTH,
    MAX_GAIN,
    Kernel,
    KernelRidge,
    Linear,
    Predictor,
    Trees,
    Vectoriser,
    score_logits,
)
from systemone.heads.states import Reading, StateSchema

# For labels that follow from the state, and for noisy ones. A few rows show which these are.
RIDGES = (0.1, 1.0)
RIDGE_ROWS = 800
# It keeps the kernel of the centres positive definite where some of them are the same.
JITTER = 1e-3
CHUNK_ROWS = 8_192
# The most frequent of the terms that occur in two rows are kept.
MAX_TERMS = 50_000
MAX_ROUNDS = 600
# For one question. They bound the file's size and an answer's latency.
MAX_TREES = 3_000


class Target(Struct):
    """What is known of one question."""

    options: int
    # For each row: an option's index, NO_LABEL or NO_OPTION.
    labels: Labels

    @property
    def labelled(self) -> Labels:
        return np.flatnonzero(self.labels >= 0)

    @property
    def gain(self) -> int:
        return min(self.options, MAX_GAIN)

    def folds(self) -> Iterator[tuple[Labels, Labels]]:
        """The first also predicts the rows that no option fits, which nothing is fitted on."""
        rows, others = self.labelled, np.flatnonzero(self.labels == NO_OPTION)
        for train, test in folds(self.labels[rows]):
            yield rows[train], np.append(rows[test], others)
            others = others[:0]

    def no_scores(self) -> Vectors:
        return np.zeros((len(self.labels), self.options), np.float32)


class Learner(ABC):
    name: str
    # By question: a score for each row and option.
    held_out: dict[str, Vectors]

    @abstractmethod
    def predictor(self) -> Predictor:
        """Fitted on all rows."""


class KernelLearner(Learner):
    """Kernel ridge regression on every row, with at most the kept rows as centres (Nyström).

    Leaving a row out has a closed form, so one fit gives every row's held-out scores.
    """

    def __init__(
        self,
        embedded: Embedded,
        targets: Mapping[str, Target],
        kept: Labels,
        described: Mapping[str, Vectors],
    ) -> None:
        """`described` has each question's embedded options, which count as rows too."""
        self.name, self.embedded = embedded.encoder.name, embedded
        rows, self._mean = len(embedded.vectors), embedded.vectors.mean(axis=0)
        points = np.vstack([embedded.vectors, *described.values()])
        centres = np.append(kept, np.arange(rows, len(points)))
        self.centres = points[centres]
        labels = {
            id: np.concatenate(
                [
                    it.labels,
                    *(
                        np.where(id == other, np.arange(len(own)), -1)
                        for other, own in described.items()
                    ),
                ]
            )
            for id, it in targets.items()
        }
        self.held_out, self._targets = {}, targets
        self._weights: dict[str, Vectors] = {}
        y = {id: _one_hot(labels[id], it.options) for id, it in targets.items()}
        with threads.limit(limits=1, user_api="blas"):  # its matrices are small
            ridges = self._choose_ridges(points, labels, y)
        for ridge in RIDGES:
            own = {id: labels[id] for id in targets if ridges[id] == ridge}
            for id, weights, scores in self._solve(points, centres, own, y, ridge):
                if (unfit := labels[id] == NO_OPTION).any():
                    scores[unfit] = _kernel(points[unfit], self.centres, self._mean) @ weights
                self._weights[id] = weights
                self.held_out[id] = score_logits(scores[:rows], targets[id].gain)

    def predictor(self) -> KernelRidge:
        weights = np.hstack([self._weights[id] for id in self._targets])
        gains = [it.gain for it in self._targets.values() for _ in range(it.options)]
        return KernelRidge(self.embedded.modality, self._mean, weights, np.array(gains, np.float32))

    def _choose_ridges(
        self, points: Vectors, labels: Mapping[str, Labels], y: Mapping[str, Vectors]
    ) -> dict[str, float]:
        some = np.random.default_rng(0).permutation(len(points))[:RIDGE_ROWS]
        errors: dict[str, list[float]] = {id: [] for id in labels}
        few = {id: it[some] for id, it in labels.items() if (it[some] >= 0).any()}
        answers = {id: y[id][some] for id in few}
        for ridge in RIDGES:
            for id, _, scores in self._solve(
                points[some], np.arange(len(some)), few, answers, ridge
            ):
                errors[id].append(np.square(scores - answers[id])[few[id] >= 0].sum())
        return {id: RIDGES[int(np.argmin(own or [0]))] for id, own in errors.items()}

    def _solve(
        self,
        points: Vectors,
        centres: Labels,
        labels: Mapping[str, Labels],
        y: Mapping[str, Vectors],
        ridge: float,
    ) -> Iterator[tuple[str, Vectors, Vectors]]:
        """Each question's weights and held-out scores."""
        groups, shared = defaultdict(list), None
        for id, own in labels.items():
            groups[(own >= 0).tobytes()].append(id)
        for ids in groups.values():
            known, wanted = labels[ids[0]] >= 0, np.hstack([y[id] for id in ids])
            # Taking so few blank rows out of a shared fit is faster than a new fit.
            if (~known).sum() <= min(len(centres), known.sum()):
                shared = shared or _Ridge(points, points[centres], self._mean, ridge)
                weights, scores = shared.solve(wanted, known)
            else:
                weights, scores = np.zeros_like(wanted[centres]), np.zeros_like(wanted)
                weights[known[centres]], scores[known] = _Ridge(
                    points[known], points[centres[known[centres]]], self._mean, ridge
                ).solve(wanted[known], known[known])
            ends = np.cumsum([y[id].shape[1] for id in ids])[:-1]
            yield from zip(ids, np.hsplit(weights, ends), np.hsplit(scores, ends), strict=True)


class _Ridge:
    def __init__(self, points: Vectors, centres: Vectors, mean: Vectors, ridge: float) -> None:
        """Two changes of basis, in place, leave the hat matrix as `basis.T @ basis`."""
        self._first = _cholesky(_kernel(centres, centres, mean).astype(float), JITTER)
        basis = _divide(self._first, _kernel(points, centres, mean).T)
        gram = np.zeros((len(centres), len(centres)))
        for start in range(0, len(points), CHUNK_ROWS):
            gram += (chunk := basis[:, start : start + CHUNK_ROWS]) @ chunk.T
        self._second = _cholesky(gram, ridge)
        self._basis = _divide(self._second, basis)
        self._leverage = np.einsum("ij,ij->j", self._basis, self._basis)

    def solve(self, y: Vectors, known: Flags) -> tuple[Vectors, Vectors]:
        """The centres' weights, and leave-one-out scores. `y` is 0 in the rows that are blank."""
        solution, leverage = self._basis @ y, self._leverage
        if not known.all():  # by Woodbury's identity
            blank = self._basis[:, ~known]
            change = _divide(_cholesky(-(blank.T @ blank).astype(float), 1), blank.T)
            solution += change.T @ (change @ solution)
            leverage = known * (leverage + np.square(change @ self._basis).sum(axis=0))
        held_out = (self._basis.T @ solution - leverage[:, None] * y) / (1 - leverage[:, None])
        return _divide(self._first, _divide(self._second, solution, "T"), "T"), held_out


def _kernel(points: Vectors, centres: Vectors, mean: Vectors) -> Vectors:
    return Kernel(centres, mean)(points, points @ centres.T)


def _cholesky(matrix: np.ndarray, ridge: float) -> Vectors:
    matrix[np.diag_indices_from(matrix)] += ridge
    # The transpose is the same matrix in LAPACK's order, so this works in place.
    factor: Vectors = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return factor.astype(np.float32)


def _divide(factor: Vectors, values: Vectors, trans: str = "N") -> Vectors:
    solved: Vectors = linalg.solve_triangular(
        factor, values, trans, lower=True, overwrite_b=True, check_finite=False
    )
    return solved


def _one_hot(labels: Labels, options: int) -> Vectors:
    """Centred, so that a state far from every row scores all options alike."""
    one_hot: Vectors = (labels[:, None] == np.arange(options)) - np.float32(1 / options)
    one_hot[labels < 0] = 0
    return one_hot


class LinearLearner(Learner):
    """A linear support vector machine on hashed n-grams and on the fields."""

    def __init__(
        self, schema: StateSchema, readings: Sequence[Reading], targets: Mapping[str, Target]
    ) -> None:
        self.name = "n-grams" if schema.has_text else "linear model"
        terms = [features.terms(schema, it) for it in readings]
        columns = [features.columns(schema, it) for it in readings]
        self._vectoriser = it = _fit_vectoriser(terms, columns, schema)
        self._x = _sparse(map(it, terms, columns), len(it.terms) + len(it.mean) + 1)
        del terms, columns
        self._targets = targets
        self.held_out = {id: target.no_scores() for id, target in targets.items()}
        for id, target in targets.items():
            for train, test in target.folds():
                weights, bias = self._fit(target, train)
                self.held_out[id][test] = self._x[test] @ weights + bias

    def predictor(self) -> Linear:
        weights, bias = zip(
            *(self._fit(it, it.labelled) for it in self._targets.values()), strict=True
        )
        return Linear(self._vectoriser, np.hstack(weights), np.concatenate(bias))

    def _fit(self, target: Target, rows: Labels) -> tuple[Vectors, Vectors]:
        weights = np.zeros((self._x.shape[1], target.options), np.float32)
        bias, present = np.full(target.options, -1, np.float32), np.unique(target.labels[rows])
        if len(present) == 1:
            bias[present] = 1
            return weights, bias
        with warnings.catch_warnings(action="ignore"):  # about convergence, and about rare options
            model = LinearSVC(dual=True, tol=0.1, max_iter=100, random_state=0)
            model.fit(self._x[rows], target.labels[rows])
        signs = [-1, 1] if len(present) == 2 else 1
        weights[:, present], bias[present] = model.coef_.T * signs, model.intercept_ * signs
        return weights, bias


def _fit_vectoriser(
    terms: list[np.ndarray], columns: list[dict[int, float]], schema: StateSchema
) -> Vectoriser:
    found, rows = np.unique(np.concatenate([np.unique(it) for it in terms]), return_counts=True)
    kept = np.sort(np.argsort(-rows, kind="stable")[: min(MAX_TERMS, (rows > 1).sum())])
    idf = (1 + np.log(len(terms) / rows[kept])).astype(np.float32)
    fields = features.column_fields(schema)
    mean, scale = np.zeros(len(fields)), np.full(len(fields), 2.0)
    for column, field in enumerate(fields):
        if field is None or schema.fields[field].type != "category":
            values = np.array([it[column] for it in columns])
            if len(values := values[~np.isnan(values)]):
                mean[column], scale[column] = values.mean(), 4 * values.std() or 1
    return Vectoriser(found[kept], idf, mean, scale)


def _sparse(rows: Iterable[tuple[Any, Any]], width: int) -> sparse.csr_matrix:
    indices, values = zip(*((np.array(at, np.int32), it) for at, it in rows), strict=True)
    starts = np.cumsum([0, *map(len, indices)])
    return sparse.csr_matrix(
        (np.concatenate(values), np.concatenate(indices), starts), (len(indices), width)
    )


def column_matrix(schema: StateSchema, readings: Sequence[Reading]) -> sparse.csr_matrix:
    rows = (features.columns(schema, it) for it in readings)
    return _sparse(
        (([*it], np.fromiter(it.values(), float)) for it in rows),
        len(features.column_fields(schema)),
    )


class TreeLearner(Learner):
    """Gradient-boosted trees on the fields. The folds together choose the number of rounds."""

    name = "boosted trees"

    def __init__(
        self, schema: StateSchema, readings: Sequence[Reading], targets: Mapping[str, Target]
    ) -> None:
        import lightgbm

        self._x, self._targets = column_matrix(schema, readings), targets
        self.held_out = {id: target.no_scores() for id, target in targets.items()}
        self._rounds = {}
        for id, target in targets.items():
            rows, stop = target.labelled, lightgbm.early_stopping(20, verbose=False, min_delta=1e-4)
            found = lightgbm.cv(
                _tree_parameters(target),
                lightgbm.Dataset(self._x[rows], target.labels[rows]),
                _max_rounds(target),
                folds(target.labels[rows]),
                callbacks=[stop],
                return_cvbooster=True,
            )["cvbooster"]
            self._rounds[id] = found.best_iteration
            for booster, (_, test) in zip(found.boosters, target.folds(), strict=True):
                scores = booster.predict(
                    self._x[test], raw_score=True, num_iteration=found.best_iteration
                )
                self.held_out[id][test, int(target.options == 2) :] = scores.reshape(len(test), -1)

    def predictor(self) -> Trees:
        import lightgbm

        nodes: list[list[float]] = []
        roots, outputs, start = [], [], 0
        for id, target in self._targets.items():
            rows = lightgbm.Dataset(self._x[target.labelled], target.labels[target.labelled])
            booster = lightgbm.train(_tree_parameters(target), rows, self._rounds[id])
            for number, tree in enumerate(booster.dump_model()["tree_info"]):
                roots.append(_add_node(tree["tree_structure"], nodes))
                outputs.append(start + (1 if target.options == 2 else number % target.options))
            start += target.options
        table = np.array(nodes)
        column, children = table[:, 0].astype(np.int32), table[:, 3:].astype(np.int32)
        arrays = (
            np.array(roots),
            np.array(outputs),
            column,
            table[:, 1].copy(),
            children,
            table[:, 2].copy(),
        )
        return Trees(self._x.shape[1], start, *arrays)


def _max_rounds(target: Target) -> int:
    return int(np.clip(MAX_TREES // target.options, 10, MAX_ROUNDS))


def _tree_parameters(target: Target) -> dict[str, Any]:
    rows, is_binary = len(target.labelled), target.options == 2
    return {
        "objective": "binary" if is_binary else "multiclass",
        "num_class": 1 if is_binary else target.options,
        "learning_rate": float(np.clip(20 / _max_rounds(target), 0.05, 0.3)),
        "num_leaves": 8 if rows < 5_000 else 16 if rows < 50_000 else 48,
        "max_depth": MAX_DEPTH,
        "min_data_in_leaf": int(np.clip(rows // 50, 2, 10)),
        "min_data_in_bin": 1,
        "feature_fraction_bynode": 0.7,
        "lambda_l2": 1.0,
        "deterministic": True,
        "force_col_wise": True,
        # Threads gain little on a small table, and on a busy machine they wait for each other.
        "num_threads": 1 if rows < 50_000 else usable_cores(),
        "verbosity": -1,
    }


def _add_node(node: dict[str, Any], nodes: list[list[float]]) -> int:
    """Adds a node of LightGBM's, and those below it: column, threshold, value, and children."""
    own = len(nodes)
    nodes.append([0, 0, node.get("leaf_value", 0), own, own, own])
    if "split_feature" in node:
        left, right = (_add_node(node[side], nodes) for side in ("left_child", "right_child"))
        # Where it saw no missing value, LightGBM reads one as 0.
        goes_left = (
            node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        )
        nodes[own] = [
            node["split_feature"],
            node["threshold"],
            0,
            left,
            right,
            left if goes_left else right,
        ]
    return own
