"""The contract of a scorer: a loaded engine, with its scheduler and what prepares its input."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from itertools import islice
from typing import ClassVar, Protocol

from msgspec import Struct

from systemone.config.catalog import Entry
from systemone.engines.base import Embedding, Encoder, Engine, EngineInfo, Vectors
from systemone.engines.scheduling.base import BaseScheduler
from systemone.prompts.builder import render
from systemone.prompts.windows import CountTokens, Span, split_windows
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.rerank import RerankRequest
from systemone.protocol.schema import (
    MAX_LEVELS,
    MAX_OPTIONS,
    MAX_WINDOWS,
    Choice,
    Common,
    Comparison,
    Request,
)

# Tokenising more than this would block the event loop for longer than a thread takes to wake.
LONG_TEXT_BYTES = 8_000
# For warming up and probing. No caller has this account, so admission never refuses it.
OWN_REQUEST = RequestContext(account=-1)


class Abilities(Struct, frozen=True):
    """What a model can do. Until it has loaded, this is what its catalog entry says."""

    tasks: list[str]
    question_types: list[str]
    max_options: int = MAX_OPTIONS
    max_levels: int = MAX_LEVELS


class Identity(Struct, frozen=True):
    """What is known of a model once it has loaded. It outlasts a restart of the engine."""

    info: EngineInfo
    # Covers all that shapes the logits.
    base_fingerprint: str
    abilities: Abilities
    # Whether the first release may have computed other logits with the same settings.
    has_changed: bool = False


class QuestionScores(Struct):
    # One for each option.
    logits: Sequence[float]
    # What divides the logits where the question has no head.
    temperature: float
    backend: str
    seconds: float
    label_mass: float = 1.0
    # The options that the model read, where those were not all.
    shortlist: list[str] | None = None
    comparisons: list[Comparison] | None = None
    # Whether the model read the question otherwise than it would have in release 0.1.0.
    rewritten: bool = False
    # Whether a label was outside the tokens that the engine reported, and so got a floor.
    truncated: bool = False
    # Of the model that computed them, where that may have changed since its heads were checked.
    base_fingerprint: str | None = None


class Transcript(Struct):
    """What a model read for one question."""

    texts: list[str]
    next_tokens: dict[str, float] | None = None


class Tokens(Struct):
    input: int = 0
    output: int = 0
    cached: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input, self.output + other.output, self.cached + other.cached
        )


class Scores(Struct):
    questions: dict[str, QuestionScores]
    tokens: Tokens
    # By id, where the request has `inspect`.
    transcripts: dict[str, Transcript] = {}


class Ranker(Protocol):
    """Scores one query's documents. All but `score` may run in a worker thread."""

    # Whether they must, however short the request is.
    blocks: bool
    # After `score`: the documents, by index, whose logit rests on a floor.
    truncated: Collection[int] = ()

    def room(self) -> int:
        """The tokens that the query leaves for a document."""

    def count_tokens(self, document: str) -> int: ...

    def prepare(self, documents: list[str]) -> None: ...

    async def score(self, context: RequestContext) -> tuple[list[float], Tokens]:
        """A logit of relevance for each document."""


def state_windows(request: Request, count: CountTokens, room: int) -> list[Span]:
    """For `Scorer.windows`, given the tokens that the questions leave."""
    assert request.windows is not None
    size = min(room, request.windows.max_tokens or room)
    spans = list(islice(split_windows(render(request.state), count, size), MAX_WINDOWS + 1))
    if len(spans) > MAX_WINDOWS:
        problem = f"needs over {MAX_WINDOWS} windows of {size} tokens; send it in several requests"
        raise invalid("state", problem, limit=MAX_WINDOWS)
    return spans


class Scorer(ABC):
    """It never changes once it is built. What a kind of model cannot do is refused by name."""

    # With its article, for messages.
    kind: ClassVar[str]
    # Whether it reads a question's options in a prompt, so that fewer of them cost less.
    reads_shortlists = False
    reads_windows = False
    # Whether it understands `[true]` and `[false]` after a comparison.
    reads_marks = False
    entry: Entry
    engine: Engine | Encoder
    scheduler: BaseScheduler
    identity: Identity

    @staticmethod
    @abstractmethod
    def abilities(entry: Entry) -> Abilities: ...

    @abstractmethod
    async def probe(self) -> None:
        """Runs a request that a working engine answers."""

    async def warm_up(self) -> None:
        await self.probe()

    async def score(
        self, request: Request, unfitted: Collection[str], text_bytes: int, context: RequestContext
    ) -> Scores:
        """`unfitted` has the ids of the questions that have no head, unless the request is raw."""
        raise self.unsupported("questions", "answers none; use a language model")

    async def embed(self, state: str, context: RequestContext) -> Vectors:
        """One row."""
        raise self.unsupported("state", "cannot embed it; use a sentence encoder")

    async def embed_state(self, text: str, request: Common, context: RequestContext) -> Embedding:
        """A sentence encoder takes the text, and an image encoder the request's images."""
        raise self.unsupported("state", "cannot embed it; use an encoder")

    async def embed_options(self, choice: Choice, place: str, context: RequestContext) -> Vectors:
        raise self.unsupported(place, "cannot embed them; use a sentence encoder")

    def ranker(self, request: RerankRequest) -> Ranker:
        raise self.unsupported("documents", "cannot rank them; use a cross-encoder")

    def windows(self, request: Request) -> list[Span]:
        """The parts of the state's text that each fit beside the questions. This may take long."""
        raise self.unsupported("windows", "reads a long state whole; leave it out")

    def fingerprint_parts(self, request: Request, unfitted: Collection[str]) -> list[object]:
        """What shapes these questions' logits, beyond what the base fingerprint covers."""
        return []

    def unsupported(self, place: str, problem: str) -> SystemOneError:
        message = f"{place}: {self.entry.name} is {self.kind}, and {problem}"
        return SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)
