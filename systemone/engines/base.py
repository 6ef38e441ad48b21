"""The contract between the deciders and an engine."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct
from PIL.Image import Image

from systemone.engines.chat import Chat


class Capacity(Struct, frozen=True):
    """The defaults of admission: what fills this engine, and what may wait for it."""

    places: int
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


class Prefix(Struct, frozen=True):
    """What several prompts begin with. Its images are processed and counted among its tokens."""

    tokens: list[int]
    # Only the engine that made this knows what it is.
    images: Any = None
    # What an engine keeps from one call with this prefix to the next, such as its replica.
    notes: dict[str, Any] = {}


class Read(Struct, frozen=True):
    """The rest of one prompt, and the tokens whose log-probabilities are wanted after it."""

    suffix: list[int]
    targets: list[int]


class Reading(Struct, frozen=True):
    # One for each target, normalised over the whole vocabulary.
    logprobs: list[float]
    prompt_tokens: int
    cached_tokens: int
    seconds: float


class Write(Struct, frozen=True):
    """The rest of one prompt, and what may be written after it, as a Lark grammar of llguidance."""

    suffix: list[int]
    grammar: str
    most_tokens: int


class Writing(Struct, frozen=True):
    """The likeliest allowed token at each step, up to the grammar's end or `most_tokens`."""

    text: str
    tokens: int
    # Of the whole text, with each step normalised over the tokens that the grammar allowed.
    logprob: float


class Engine(Protocol):
    @property
    def info(self) -> EngineInfo: ...

    @property
    def chat(self) -> Chat: ...

    async def see(self, tokens: list[int], images: Sequence[Image]) -> Prefix:
        """Process the images, once, for tokens that begin with `chat.frame(len(images)).head`."""

    async def read(
        self, prefix: Prefix, reads: Sequence[Read], *, priority: int, cache_salt: str | None
    ) -> list[Reading]:
        """Run the reads together. A failure or a cancellation drops all that are left."""

    async def generate(
        self, prefix: Prefix, writes: Sequence[Write], *, priority: int, cache_salt: str | None
    ) -> list[Writing]:
        """Run the writes together. A failure or a cancellation drops all that are left."""

    async def ping(self) -> None:
        """Return at the engine's next sign of life, however busy it is; raise if it is dead."""

    async def close(self) -> None: ...
