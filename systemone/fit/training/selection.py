"""Chooses among the learners by their held-out scores, and weighs those that are chosen."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from scipy.optimize import minimize

from systemone.config.catalog import Catalog, Entry
from systemone.engines.base import Vectors
from systemone.fit.embeddings import Embedded, Embedder, find_encoder
from systemone.fit.maps import BIAS_PRIOR, MAX_OPTIONS_FOR_MATRIX, MIN_ROWS, SCALE_PRIOR, threads
from systemone.fit.scope import is_foreign, sample_rows
from systemone.fit.training.examples import Examples
from systemone.fit.training.learners import (
    KernelLearner,
    Learner,
    LinearLearner,
    Target,
    TreeLearner,
)
from systemone.heads.features import column_fields
from systemone.heads.maps import Floats, Labels, log_softmax
from systemone.heads.scope import MAX_UNKNOWN
from systemone.prompts.builder import count_options, option_descriptions
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)

# A costlier choice has to lower a row's log loss by this much, and by a standard error.
MIN_GAIN = 0.003
# A slower encoder doubles the latency, where another learner adds a tenth.
ENCODER_STANDARD_ERRORS = 2
# With fewer mistakes than these, no other encoder could be shown to do better.
MIN_MISTAKES = 5
# The text encoders are compared on a sample, since embedding takes most of the time.
SAMPLE_ROWS = (300, 4_000)
SAMPLE_CHARACTERS = 300_000
# An encoder is not considered if another can read this share of the rows more.
MAX_UNREAD = 0.05
# A few weights need no more rows.
WEIGHING_ROWS = 10_000


class Combination(Struct):
    """Of several learners' scores for one question."""

    scales: Floats
    bias: Floats

    @classmethod
    def fit(cls, learners: Sequence[Learner], id: str, target: Target) -> "Combination":
        rows = target.labelled[:: len(target.labelled) // WEIGHING_ROWS + 1]
        scores = np.array([it.held_out[id][rows] for it in learners], float)
        truth, count = np.eye(target.options)[target.labels[rows]], len(learners)
        # With many options, a bias for each would fit these rows and not later ones.
        biases = target.options * (target.options <= MAX_OPTIONS_FOR_MATRIX)
        start = np.append(np.full(count, 1 / count), np.zeros(biases))
        priors = np.append(np.full(count, SCALE_PRIOR), np.full(biases, BIAS_PRIOR))

        def loss(x: Floats) -> tuple[float, Floats]:
            logprobs = log_softmax(
                np.tensordot(x[:count], scores, 1) + (x[count:] if biases else 0)
            )
            residuals = np.exp(logprobs) - truth
            gradient = np.append(np.tensordot(scores, residuals), residuals.sum(axis=0)[:biases])
            value = priors @ (x - start) ** 2 / 2 - (logprobs * truth).sum()
            return value / len(rows), (gradient + priors * (x - start)) / len(rows)

        # Held-out scores that say nothing lean away from the label, which is not to be learnt.
        bounds = [(0, None)] * count + [(None, None)] * biases
        with threads.limit(limits=1, user_api="blas"):
            x = minimize(
                loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}
            ).x
        return cls(x[:count], x[count:] if biases else np.zeros(target.options))

    def logits(self, learners: Sequence[Learner], id: str) -> Floats:
        return sum(
            (scale * it.held_out[id] for scale, it in zip(self.scales, learners, strict=True)),
            self.bias,
        )


class Trial(Struct):
    """Some learners together, over all questions."""

    names: list[str]
    # Its text encoder's place, the fastest first, and its number of learners.
    cost: tuple[int, int]
    # Of each row.
    losses: Floats
    labels: int
    mistakes: int


class Selection(Struct):
    chosen: list[Learner]
    # One for each encoder that the classifier keeps, which its scope needs in any case.
    kernels: list[KernelLearner]
    # The rows whose vectors are kept.
    kept: Labels
    # Those of each comparison, the chosen one first, with the number of rows.
    comparisons: list[tuple[int, list[Trial]]]


class CandidateSearch:
    def __init__(self, embedder: Embedder, given: str | None) -> None:
        """`given` is the only encoder to try for its kind of input."""
        self._embedder, catalog = embedder, embedder.catalog
        self._given = None if given is None else find_encoder(given, catalog)

    async def select(self, examples: Examples) -> Selection:
        first, other = self._encoders(examples, self._embedder.catalog)
        sample = _sample(examples) if other else examples
        kept, learners = await self._fit(sample, first)
        trials = _compare(learners, sample)
        if other and (added := await self._fit_others(other, sample, kept, learners, trials[0])):
            learners = _legible(learners + added)
            trials = _compare(learners, sample)
        comparisons = [(len(sample.rows), trials)]
        texts = _text_kernels(learners)
        text = next((it for it in texts if it.name in trials[0].names), texts[0] if texts else None)
        learners = [it for it in learners if it is text or it not in texts]
        if sample is not examples:
            assert text is not None
            entries = [
                it for it in (*first, *other) if any(it.name == own.name for own in learners)
            ]
            del learners, texts, text
            kept, learners = await self._fit(examples, entries)
            comparisons.append((len(examples.rows), trials := _compare(learners, examples)))
        kernels = [it for it in learners if isinstance(it, KernelLearner)]
        return Selection(
            [it for it in learners if it.name in trials[0].names], kernels, kept, comparisons
        )

    def _encoders(self, examples: Examples, catalog: Catalog) -> tuple[list[Entry], list[Entry]]:
        """One for each kind of input, and the text encoders that may be tried against the first."""
        defaults, given = catalog.defaults, self._given
        has_text, has_images = examples.schema.has_text, any(it.images for it in examples.rows)
        is_for_images = (
            given is not None and has_images and (given.inputs == ["image"] or not has_text)
        )
        first, other = [], []
        if has_text and given and not is_for_images:
            first.append(given)
        elif has_text:
            first.append(find_encoder(defaults.encoder, catalog))
            names = (defaults.second_encoder, defaults.multilingual_encoder)
            other = [find_encoder(it, catalog) for it in names]
        elif given and not is_for_images:
            log.warning("The states have no text, so %s is not used", given.name)
        if has_images:
            first.append(
                given if given and is_for_images else find_encoder(defaults.image_encoder, catalog)
            )
        return first, other

    async def _fit(self, examples: Examples, encoders: list[Entry]) -> tuple[Labels, list[Learner]]:
        schema, readings, targets = examples.schema, examples.readings, self.targets(examples)
        kept = sample_rows(examples.labels)
        learners: list[Learner] = [await self._kernel(it, examples, kept) for it in encoders]
        if len({it.embedded.modality for it in learners if isinstance(it, KernelLearner)}) != len(
            encoders
        ) or (schema.has_text and not _text_kernels(learners)):
            raise SetupError(f"--encoder: {encoders[0].name} does not take what these states have")
        if schema.fields:
            log.info("Fitting %d rows", len(readings))
            learners.append(LinearLearner(schema, readings, targets))
        if column_fields(schema):
            learners.append(TreeLearner(schema, readings, targets))
        return kept, learners

    async def _fit_others(
        self,
        encoders: list[Entry],
        examples: Examples,
        kept: Labels,
        learners: list[Learner],
        best: Trial,
    ) -> list[Learner]:
        """Those that stand a chance. One that is not to be had is no reason to stop."""
        (first,), (second, multilingual) = _text_kernels(learners), encoders
        has_room = best.mistakes >= MIN_MISTAKES
        # Where the fields decide and the text's meaning does not, no other encoder will change it.
        has_room &= first.name in best.names or not column_fields(examples.schema)
        is_unread = _unread(first) > MAX_UNREAD
        wanted = [second] * has_room + [multilingual] * (
            is_unread or (has_room and is_foreign(first.embedded))
        )
        added: list[Learner] = []
        for entry in (it for it in wanted if it.name != first.name):
            try:
                added.append(await self._kernel(entry, examples, kept))
            except SetupError as error:
                log.warning("%s is not tried: %s", entry.name, error)
        return added

    async def _kernel(self, entry: Entry, examples: Examples, kept: Labels) -> KernelLearner:
        questions, rows = self._embedder.job.template.questions, len(examples.rows)
        options = {id: option_descriptions(questions[id]) for id in examples.labels}
        texts = [*(it.text for it in examples.readings), *itertools.chain(*options.values())]
        embedded: Embedded = await self._embedder.embed(entry, examples.rows, texts)
        described: dict[str, Vectors] = {}
        if embedded.modality == "text":
            ends = np.cumsum([*map(len, options.values())])[:-1]
            described = dict(zip(options, np.split(embedded.vectors[rows:], ends), strict=True))
        return KernelLearner(
            embedded.take(np.arange(rows)), self.targets(examples), kept, described
        )

    def targets(self, examples: Examples) -> dict[str, Target]:
        questions = self._embedder.job.template.questions
        return {id: Target(count_options(questions[id]), it) for id, it in examples.labels.items()}


def _sample(examples: Examples) -> Examples:
    length = np.mean([len(it.text) + 1 for it in examples.readings])
    count = int(np.clip(SAMPLE_CHARACTERS / length, *SAMPLE_ROWS))
    if len(examples.rows) <= 1.25 * count:
        return examples
    sample = examples.take(sample_rows(examples.labels, count))
    sample.labels = {id: it for id, it in sample.labels.items() if (it >= 0).sum() >= MIN_ROWS}
    return sample if sample.labels else examples


def _text_kernels(learners: Sequence[Learner]) -> list[KernelLearner]:
    return [
        it for it in learners if isinstance(it, KernelLearner) and it.embedded.modality == "text"
    ]


def _unread(kernel: KernelLearner) -> float:
    return float(np.mean([it.unknown >= MAX_UNKNOWN for it in kernel.embedded.legibility]))


def _legible(learners: list[Learner]) -> list[Learner]:
    """What an encoder cannot read is out of scope, however well the n-grams do."""
    unread: dict[Learner, float] = {it: _unread(it) for it in _text_kernels(learners)}
    return [it for it in learners if unread.get(it, 0) <= min(unread.values()) + MAX_UNREAD]


def _compare(learners: list[Learner], examples: Examples) -> list[Trial]:
    """Every set with at most one text encoder. First, the cheapest that is as good as the best."""
    texts: list[Learner] = [*_text_kernels(learners)]
    trials = []
    for size in range(1, len(learners) + 1):
        for some in itertools.combinations(learners, size):
            if len(ranks := [texts.index(it) for it in some if it in texts]) <= 1:
                trials.append(_try(some, examples, (sum(ranks), size)))
    groups = ([it for it in trials if it.cost[0] == rank] for rank in range(len(texts) or 1))
    bests = [min(own, key=lambda it: it.losses.sum()) for own in groups]
    rank = _cheapest(bests, ENCODER_STANDARD_ERRORS).cost[0]
    chosen = _cheapest([it for it in trials if it.cost[0] == rank], 1)
    return sorted(trials, key=lambda it: it is not chosen)


def _cheapest(trials: list[Trial], standard_errors: float) -> Trial:
    best = min(trials, key=lambda it: it.losses.sum())

    def is_as_good(trial: Trial) -> bool:
        loss = trial.losses - best.losses
        return bool(loss.mean() <= max(MIN_GAIN, standard_errors * loss.std() / len(loss) ** 0.5))

    return min(filter(is_as_good, trials), key=lambda it: (it.cost, it.losses.sum()))


def _try(learners: Sequence[Learner], examples: Examples, cost: tuple[int, int]) -> Trial:
    trial = Trial([it.name for it in learners], cost, np.zeros(len(examples.rows)), 0, 0)
    for id, labels in examples.labels.items():
        target = Target(learners[0].held_out[id].shape[1], labels)
        rows, combination = target.labelled, Combination.fit(learners, id, target)
        logprobs = log_softmax(combination.logits(learners, id)[rows])
        trial.losses[rows] -= logprobs[np.arange(len(rows)), labels[rows]]
        trial.labels += len(rows)
        trial.mistakes += int((logprobs.argmax(axis=1) != labels[rows]).sum())
    return trial
