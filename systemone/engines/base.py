"""The contract between the scheduler and an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from PIL.Image import Image

from systemone.config.catalog import Source
from systemone.prompts.chat import Chat
from systemone.protocol.context import RequestContext

Vectors: TypeAlias = NDArray[np.float32]
# One input of an encoder: tokens, or an image's rows of pixels, which cost about as much each.
Window: TypeAlias = list[int] | NDArray[np.uint8]


class Capacity(Struct, frozen=True):
    """Default admission limits: how much work saturates this engine, and how much may queue."""

    slots: int
    running_tokens: int
    queued_tokens: int


class EngineInfo(Struct, frozen=True):
    backend: str
    device: str
    precision: str
    # Changes with the weights and with the arguments that alter what they compute.
    digest: str
    # The longest prompt.
    context_tokens: int
    sees_images: bool
    capacity: Capacity
    # Another program runs the model. It generates nothing, and may go away or change its model.
    is_remote: bool = False


class Prefix(Struct, frozen=True):
    """The tokens that several prompts share, including those of its processed images."""

    tokens: list[int]
    # The processed images, in a form private to the engine that made this prefix.
    images: Any = None
    # What an engine keeps from one call with this prefix to the next, such as its replica.
    engine_state: dict[str, Any] = {}


class ScoreRequest(Struct, frozen=True):
    """The rest of one prompt, and the tokens whose log-probabilities are wanted after it."""

    suffix: list[int]
    targets: list[int]
    # In place of targets: this many of the likeliest tokens.
    top: int = 0


class ScoreResult(Struct, frozen=True):
    # One for each target, normalised over the whole vocabulary.
    logprobs: list[float]
    prompt_tokens: int
    cached_tokens: int
    seconds: float
    # For a request with `top`: the tokens that `logprobs` are of.
    tokens: list[int] | None = None
    # From an engine that may report only its likeliest tokens: the lowest of those. A target that
    # it left out has -inf.
    floor: float | None = None


class GenerateRequest(Struct, frozen=True):
    """The rest of one prompt, and an llguidance Lark grammar for the text to generate after it."""

    suffix: list[int]
    grammar: str
    max_tokens: int


class GenerateResult(Struct, frozen=True):
    """The likeliest allowed token at each step, up to the grammar's end or `max_tokens`."""

    text: str
    tokens: int
    # Of the whole text, with each step normalised over the tokens that the grammar allowed.
    logprob: float


class Engine(Protocol):
    @property
    def info(self) -> EngineInfo: ...

    @property
    def chat(self) -> Chat: ...

    async def encode_images(self, tokens: list[int], images: Sequence[Image]) -> Prefix:
        """Process the images, once, for tokens that begin with the head of `chat.image_frame`."""

    async def score(
        self, prefix: Prefix, requests: Sequence[ScoreRequest], context: RequestContext
    ) -> list[ScoreResult]:
        """Run the requests as one batch. A failure or a cancellation aborts the rest."""

    async def generate(
        self, prefix: Prefix, requests: Sequence[GenerateRequest], context: RequestContext
    ) -> list[GenerateResult]:
        """Run the requests as one batch. A failure or a cancellation aborts the rest."""

    async def ping(self) -> None:
        """Return once the engine makes progress, however busy it is; raise if it is dead."""

    async def close(self) -> None: ...


class PairTokenizer(Protocol):
    """Makes one input of a cross-encoder from a query's and a document's tokens."""

    window_tokens: int

    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    def join(self, query: list[int], document: list[int]) -> list[int]: ...


class Legibility(Struct, frozen=True):
    """How well an encoder reads a text, in shares of its letters, digits and symbols."""

    # Those that it has no token for, and symbols such as emoji, which it hardly tells apart.
    unknown: float = 0.0
    # Latin letters that begin a token inside a word: few in its own language, many in gibberish.
    fragments: float = 0.0


class Embedding(Struct, frozen=True):
    """A state's text or images, as one unit vector."""

    vector: Vectors
    legibility: Legibility = Legibility()
    # The SHA-256 of each image's file.
    files: Sequence[bytes] = ()


class Encoder(ABC):
    """An engine that embeds text or images. It answers no question by itself."""

    info: EngineInfo
    # With the exact revision, for a classifier to record.
    source: Source
    # Set for a cross-encoder, whose vector for a pair is one number: the logit of relevance.
    pairs: PairTokenizer | None = None
    # Set for an NLI model, whose vector for a pair has a logit for each of its labels.
    entailment_label: int | None = None
    # Set for an image encoder: the width and height that it takes.
    image_size: tuple[int, int] | None = None

    def resize(self, image: Image) -> Image:
        """All of the image, since a crop could lose what a question is about."""
        assert self.image_size is not None
        return image.resize(self.image_size, reducing_gap=3)

    @abstractmethod
    def split(self, text: str, place: str) -> list[list[int]]:
        """The text's tokens, in windows. The error for a text past the limit names `place`."""

    @abstractmethod
    def legibility(self, text: str) -> Legibility: ...

    @abstractmethod
    async def embed(self, windows: Sequence[Window], context: RequestContext) -> Vectors:
        """One unit vector for each window."""

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...
