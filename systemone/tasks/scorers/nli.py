"""A model of natural language inference (NLI) scores how far the state entails each option.

Each option is a hypothesis of its own, so the order of the options cannot matter.
"""

import functools
import re
import time
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np
from msgspec import Struct, structs
from scipy.special import logsumexp

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.config.versioned import fingerprint
from systemone.engines.base import Encoder, Vectors
from systemone.engines.scheduling.workers import WorkerPool
from systemone.prompts.builder import option_descriptions, option_texts, render
from systemone.prompts.length import check_length, refuse_if_far_too_long
from systemone.prompts.windows import EDGE_TOKENS, Span, split_windows
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import invalid
from systemone.protocol.rerank import RerankRequest
from systemone.protocol.schema import Choice, Noul, Question, Request
from systemone.tasks.scorers.base import (
    LONG_TEXT_BYTES,
    Abilities,
    QuestionScores,
    Ranker,
    Scores,
    Tokens,
    Transcript,
    state_windows,
)
from systemone.tasks.scorers.encoders import CrossEncoder

# Part of the fingerprint. Raise it with any change to the hypotheses or to their logits.
WORDING_VERSION = 1
# Added to the logit of a yes/no question's statement. Entailment asks for more than a yes does.
YES_OFFSET = 2.5
# Added to the logit of a score's middle level, which a vague state entails too readily.
MIDDLE_OFFSET = -1.0
# The tokens of all of a request's pairs, each of which repeats the state.
MAX_TOKENS = 2_000_000
AUXILIARIES = (
    *("is", "are", "was", "were", "am", "do", "does", "did", "has", "have", "had", "can", "could"),
    *("will", "would", "shall", "should", "may", "might", "must"),
)


class Hypotheses(Struct):
    texts: list[str]
    # A row for each option, and a column for each text. None where each option has its own text.
    weights: list[list[float]] | None = None
    offsets: list[float] = []

    def logits(self, entailed: Sequence[float]) -> list[float]:
        if self.weights is None:
            return list(entailed)
        logits: list[float] = (np.dot(self.weights, entailed) + self.offsets).tolist()
        return logits


def hypotheses(question: Question) -> Hypotheses:
    instructions = render(question.instructions).strip()
    if not isinstance(question, Noul):
        options = [text.strip() for text in option_descriptions(question)]
        answered = [f"{instructions} {text}".strip() for text in options]
        if isinstance(question, Choice):
            return Hypotheses(answered)
        # No encoder helps with a score, and the mean of two wordings is better than either.
        stated = [f"It is {text.rstrip('.')}." for text in options]
        means = np.tile(np.eye(len(options)) / 2, 2).tolist()
        offsets = [MIDDLE_OFFSET * (2 * level + 1 == len(options)) for level in range(len(options))]
        return Hypotheses(answered + stated, means, offsets)
    sides = [text.strip() for text in option_texts(question)]
    described = [it for it in (0, 1) if sides[it].lower().rstrip(".") not in ("", "yes", "no")]
    # By the option that it speaks for.
    texts = {side: re.sub(r"(?i)^(yes|no)\W+", "", sides[side]) for side in described}
    claims = [(side, statement(text)) for side, text in texts.items()]
    if len(described) < 2:
        is_reversed = re.match(r"(?i)no\b(?! \w)", sides[0]) or re.match(r"(?i)yes\b", sides[1])
        claims.append((int(bool(is_reversed)), statement(instructions or "Is this true?")))
    weights = [[(side == own) / len(claims) for own, _ in claims] for side in (0, 1)]
    return Hypotheses(
        [text for _, text in claims], weights, [YES_OFFSET * sum(it) for it in weights]
    )


def statement(text: str) -> str:
    """`Is the lamp broken?` becomes `The lamp broken.` The model does no better with the verb."""
    *before, question = re.split(r"(?<=[.:!])\s+", text.strip())
    verb, _, rest = (question := question.rstrip("?.")).partition(" ")
    claim = rest if rest and verb.lower() in AUXILIARIES else question
    return " ".join([*before, f"{claim[:1].upper()}{claim[1:]}."])


class _QuestionPairs(Struct):
    """One question's input: a pair for each hypothesis and each window of the state."""

    hypotheses: Hypotheses
    premises: list[str]
    pairs: list[list[int]]


class NliModel(CrossEncoder):
    kind = "an NLI model"
    reads_shortlists = reads_windows = True

    def __init__(
        self, entry: Entry, settings: Settings, engine: Encoder, workers: WorkerPool
    ) -> None:
        super().__init__(entry, settings, engine, workers)
        assert engine.pairs is not None
        self.tokenizer = engine.pairs
        base = fingerprint(self.identity.base_fingerprint, WORDING_VERSION)
        if (backend := settings.backend).shortlist or backend.shortlist_encoder:
            base = fingerprint(base, backend.shortlist, backend.shortlist_encoder)
        self.identity = structs.replace(self.identity, base_fingerprint=base)

    @staticmethod
    def abilities(entry: Entry) -> Abilities:
        return Abilities(["decide", "rerank"], ["noul", "choice", "score"])

    async def score(
        self, request: Request, unfitted: Collection[str], text_bytes: int, context: RequestContext
    ) -> Scores:
        """A long state is read in windows, and entails what any of them does."""
        if request.images:
            raise self.unsupported("images", "cannot see; use a vision model")
        started, prepare = time.perf_counter(), partial(self._prepare, request)
        is_long = text_bytes > LONG_TEXT_BYTES
        workers = self.scheduler.workers
        readings = await workers.run(prepare, text_bytes, context) if is_long else prepare()
        pairs = [pair for reading in readings for pair in reading.pairs]
        ends = np.cumsum([len(reading.pairs) for reading in readings])
        entailed = np.split(await self.entailment(pairs, context), ends[:-1])
        scores = Scores({}, Tokens(sum(map(len, pairs)), len(readings)))
        shared = self.engine.info.backend, time.perf_counter() - started
        for id, reading, odds in zip(request.questions, readings, entailed, strict=True):
            by_text = odds.reshape(-1, len(reading.premises)).max(axis=1).tolist()
            logits = reading.hypotheses.logits(by_text)
            temperature = self.entry.temperature_for(type(request.questions[id]))
            scores.questions[id] = QuestionScores(logits, temperature, *shared)
            if request.inspect:
                texts = [f"Premise: {text}" for text in reading.premises]
                texts += [f"Hypothesis: {text}" for text in reading.hypotheses.texts]
                scores.transcripts[id] = Transcript(texts)
        return scores

    async def entailment(self, pairs: Sequence[list[int]], context: RequestContext) -> Vectors:
        """For each pair, the log-odds that its first text entails its second."""
        outputs, label = await self.run_pairs(pairs, context), self.engine.entailment_label
        assert label is not None
        odds: Vectors = outputs[:, label] - logsumexp(np.delete(outputs, label, axis=1), axis=1)
        return odds

    def ranker(self, request: RerankRequest) -> Ranker:
        return _EntailmentRanker(request, self)

    def windows(self, request: Request) -> list[Span]:
        rooms = (self._encode(id, hypotheses(it))[1] for id, it in request.questions.items())
        return state_windows(request, self.count_tokens, min(rooms))

    def count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode([text])[0])

    def _prepare(self, request: Request) -> list[_QuestionPairs]:
        state, limit = render(request.state), self.engine.info.context_tokens
        refuse_if_far_too_long(self.tokenizer, state, limit, "state")
        check_length(self.count_tokens(state), 0, limit, "state")

        @functools.cache
        def split(room: int) -> tuple[list[str], list[list[int]]]:
            texts = [
                state[start:end] for start, end in split_windows(state, self.count_tokens, room)
            ]
            return texts, self.tokenizer.encode(texts)

        readings, tokens = [], 0
        for id, question in request.questions.items():
            encoded, room = self._encode(id, own := hypotheses(question))
            premises, windows = split(room)
            if (tokens := tokens + len(encoded) * sum(map(len, windows))) > MAX_TOKENS:
                problem = f"need over {MAX_TOKENS:,} tokens, as the state is read for each option"
                raise invalid("questions", f"{problem}; ask fewer at once", limit=MAX_TOKENS)
            pairs = [self.tokenizer.join(window, text) for text in encoded for window in windows]
            readings.append(_QuestionPairs(own, premises, pairs))
        return readings

    def _encode(self, id: str, own: Hypotheses) -> tuple[list[list[int]], int]:
        """Each hypothesis's tokens, and the room for the state: three quarters, or one."""
        quarter, place = self.tokenizer.window_tokens // 4, f"questions.{id}"
        for text in own.texts:
            refuse_if_far_too_long(self.tokenizer, text, 3 * quarter, place)
        longest = max(map(len, encoded := self.tokenizer.encode(own.texts)))
        check_length(0, longest, 3 * quarter, place)
        return encoded, (3 if longest <= quarter else 1) * quarter - EDGE_TOKENS


class _EntailmentRanker(Ranker):
    """Each document is a premise, and the hypothesis is that it suits the query."""

    blocks = False

    def __init__(self, request: RerankRequest, model: NliModel) -> None:
        self._model = model
        self._text = f"This text is about: {request.query}"
        if request.instructions:
            self._text = f"Query: {request.query}\n{statement(request.instructions)}"
        self._hypothesis: list[int] = []
        self._pairs: list[list[int]] = []

    def room(self) -> int:
        tokenizer = self._model.tokenizer
        refuse_if_far_too_long(tokenizer, self._text, tokenizer.window_tokens, "query")
        (self._hypothesis,) = tokenizer.encode([self._text])
        return tokenizer.window_tokens - len(tokenizer.join([], self._hypothesis))

    def count_tokens(self, document: str) -> int:
        return self._model.count_tokens(document)

    def prepare(self, documents: list[str]) -> None:
        tokenizer = self._model.tokenizer
        self._pairs = [tokenizer.join(it, self._hypothesis) for it in tokenizer.encode(documents)]

    async def score(self, context: RequestContext) -> tuple[list[float], Tokens]:
        odds = await self._model.entailment(self._pairs, context)
        return odds.tolist(), Tokens(sum(map(len, self._pairs)))
