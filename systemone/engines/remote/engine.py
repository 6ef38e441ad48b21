"""Each question is a completion of one token on the back end.

With the model's tokenizer, a prompt goes as the very tokens that the other engines compute. Without
it, and with images, it goes as text.
"""

import asyncio
import base64
import contextlib
import io
import logging
import math
import os
import re
import time
from collections.abc import Sequence
from functools import partial

import msgspec
from PIL.Image import Image

from systemone.config.atomic import cache_folder, write_errors, write_file
from systemone.config.catalog import Entry, Source
from systemone.config.settings import BackendSettings, Settings
from systemone.config.versioned import fingerprint
from systemone.engines import checkpoint
from systemone.engines.base import (
    Capacity,
    EngineInfo,
    GenerateRequest,
    GenerateResult,
    Prefix,
    ScoreRequest,
    ScoreResult,
)
from systemone.engines.preflight.placement import REMOTE_ENGINE
from systemone.engines.remote.connection import Connection, UnusableRoute, malformed
from systemone.engines.remote.servers import (
    THINKING,
    ChatTurn,
    Description,
    OpenAIServer,
    ScoringCall,
    Token,
    find_server,
)
from systemone.engines.remote.text import TextChat, escape, token_of
from systemone.engines.scheduling.concurrency import together
from systemone.engines.supervisor import BackEndAway
from systemone.engines.threads import in_daemon_thread
from systemone.prompts.chat import Chat
from systemone.prompts.templates.template import TemplateChat
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError

log = logging.getLogger(__name__)

# Where neither the server nor the catalog says. The server refuses what is too long for it.
CONTEXT_TOKENS = 32_768
# Ollama loads a model at its first request.
LOAD_SECONDS = 600
# By whether the server batches a state's questions.
CAPACITY = {True: Capacity(128, 32_768, 400_000), False: Capacity(16, 2_048, 100_000)}
# The server decides these itself.
IN_PROCESS_SETTINGS = ("engine", "dtype", "engine_args", "deterministic")
THINKING_TOKEN = re.compile(r"\s*[<\[◁]\W*(\w+:)?(think|thought|reasoning|channel)", re.IGNORECASE)
TOKENIZER_SAMPLE = "Question: Does Zoë's 2nd parcel weigh 13.75 kg?\nA. Yes\nB. No\nAnswer: A"

# Many tokens are likely after this, and other weights would share them out otherwise.
CHECK_PROMPT = ChatTurn("Write one word, chosen at random.")
CHECK_SECONDS = 30
# In total variation. Rounding in 16 bits moves it by far less.
MAX_CHECK_SHIFT = 0.15
# The least that closing one turn and opening the next adds to a prompt.
MIN_TURN_TOKENS = 3
# Below this, what the returned probabilities leave of 1 is only their rounding.
MIN_SHARE = 1e-6


class RemoteEngine:
    def __init__(
        self, connection: Connection, server: OpenAIServer, chat: Chat, found: Description
    ) -> None:
        self.chat = chat
        self.info: EngineInfo
        self._connection, self._server, self._description = connection, server, found
        self._has_tokenizer = not isinstance(chat, TextChat)
        self._variant, self._checked_at, self._running = 0, 0.0, 0
        self._reply = chat.prompt_format.reply
        self._seen: list[dict[str, float]] = []

    async def start(self, entry: Entry, context_tokens: int | None, can_see: bool) -> None:
        found, self._variant = self._description, await self._find_variant()
        limits = (entry.limits.context_tokens, found.context_tokens and found.context_tokens - 1)
        if self._reply and not (self._server.continues_replies or await self._continues_reply()):
            self._reply = ""
        identity = [self._server.make, found.identity, self._has_tokenizer, self._variant]
        self.info = EngineInfo(
            backend=REMOTE_ENGINE,
            device=self._server.make,
            precision="as served",
            digest=fingerprint(*identity, self._reply),
            context_tokens=min(filter(None, limits), default=context_tokens or CONTEXT_TOKENS),
            sees_images=can_see and found.sees_images is not False,
            capacity=CAPACITY[self._server.batches_questions],
            is_remote=True,
        )

    async def encode_images(self, tokens: list[int], images: Sequence[Image]) -> Prefix:
        captions = [
            "\n" * (number > 1) + self.chat.prompt_format.image.format(number=number)
            for number in range(1, len(images) + 1)
        ]
        encoded = await in_daemon_thread(lambda: [*map(_as_png, images)])
        return Prefix(tokens, list(zip(captions, encoded, strict=True)))

    async def score(
        self, prefix: Prefix, requests: Sequence[ScoreRequest], context: RequestContext
    ) -> list[ScoreResult]:
        started, salt = time.perf_counter(), context.cache_salt
        calls = (self._score(prefix, it, salt, n > 0, started) for n, it in enumerate(requests))
        self._running += 1
        try:
            if self._server.batches_questions:
                return await together(calls)
            return [await call for call in calls]
        finally:
            self._running -= 1

    async def generate(
        self, prefix: Prefix, requests: Sequence[GenerateRequest], context: RequestContext
    ) -> list[GenerateResult]:
        raise NotImplementedError  # a remote model does not have the task `extract`

    async def ping(self) -> None:
        """Raises once the server is away or has another model, so that it is loaded again."""
        try:
            is_same = await self._server.describe() == self._description
            if not self._running and time.monotonic() > self._checked_at + CHECK_SECONDS:
                is_same &= await self._find_variant() == self._variant
        except SystemOneError as error:
            if error.code == "OVERLOADED":
                return
            raise SetupError(error.message) from error
        if not is_same:
            raise SetupError("the back end's model has changed")

    async def close(self) -> None:
        await self._connection.close()

    async def _score(
        self, prefix: Prefix, request: ScoreRequest, salt: str | None, follows: bool, started: float
    ) -> ScoreResult:
        tokens, by_id = prefix.tokens + request.suffix, self._has_tokenizer
        prompt = tokens if by_id and not prefix.images else self._turn(tokens, prefix)
        targets = [it if by_id else self.chat.decode([it]) for it in request.targets]
        completion = await self._server.complete(ScoringCall(prompt, targets, by_id, salt, follows))
        found = completion.logprobs
        ranked = sorted(found, key=found.__getitem__, reverse=True)
        ids = [self._id(token) for token in ranked[: request.top or 1]]
        if ranked[0] not in targets and THINKING_TOKEN.match(self.chat.decode(ids[:1])):
            raise malformed(THINKING)
        left = max(1 - math.fsum(map(math.exp, found.values())), MIN_SHARE)
        # Another account's state may be what was cached.
        is_own_cache = salt is None or self._server.separates_caches
        return ScoreResult(
            [found.get(token, -math.inf) for token in targets or ranked[: request.top]],
            completion.prompt_tokens or len(tokens),
            completion.cached_tokens * is_own_cache,
            time.perf_counter() - started,
            ids if request.top else None,
            floor=min(found[ranked[-1]], math.log(left)),
        )

    def _id(self, token: Token) -> int:
        if self._has_tokenizer != isinstance(token, int):
            raise malformed("its tokens have no ids")
        return token if isinstance(token, int) else token_of(token)

    def _turn(self, tokens: list[int], prefix: Prefix) -> ChatTurn:
        images = prefix.images or ()
        frame, prompt_format = self.chat.frame(len(images)), self.chat.prompt_format
        text = self.chat.decode(tokens[len(frame.head) : len(tokens) - len(frame.tail)])
        text = "\n" * bool(images) + text.removeprefix(frame.opening).removesuffix(frame.closing)
        shared = 0 if images else len(escape(self.chat.decode(prefix.tokens)))
        return ChatTurn(escape(text), self._reply, prompt_format.system, images, shared)

    async def _continues_reply(self) -> bool:
        """Some templates close a reply that has been begun, and open another."""
        plain, begun = [
            await self._server.complete(
                ScoringCall(ChatTurn(CHECK_PROMPT.text, it), (), by_id=False)
            )
            for it in ("", self._reply)
        ]
        added = begun.prompt_tokens - plain.prompt_tokens
        return added < len(self.chat.encode([self._reply])[0]) + MIN_TURN_TOKENS

    async def _find_variant(self) -> int:
        """Tells apart the weights that a server describes alike, by their answers so far."""
        answer = await self._server.complete(ScoringCall(CHECK_PROMPT, (), by_id=False))
        now = {str(token): math.exp(value) for token, value in answer.logprobs.items()}
        file = cache_folder() / "remote" / f"{fingerprint(self._description.identity)}.json"
        if not self._seen:
            with contextlib.suppress(OSError, msgspec.DecodeError):
                self._seen = msgspec.json.decode(file.read_bytes(), type=list[dict[str, float]])
        self._checked_at = time.monotonic()
        for index, earlier in enumerate(self._seen):
            shift = sum(abs(now.get(it, 0) - earlier.get(it, 0)) for it in now | earlier) / 2
            if shift <= MAX_CHECK_SHIFT:
                return index
        self._seen.append(now)
        with write_errors(file):
            file.parent.mkdir(parents=True, exist_ok=True)
        write_file(file, msgspec.json.encode(self._seen))
        return len(self._seen) - 1


async def connect(entry: Entry, settings: Settings) -> RemoteEngine:
    backend, defaults = settings.backend, BackendSettings()
    for name in IN_PROCESS_SETTINGS:
        if getattr(backend, name) != getattr(defaults, name):
            raise SetupError(f"backend.{name}: is the back end's to decide; leave it out")
    connection = Connection(str(backend.url), backend.api_key)
    names = entry.names | {it.lower() for it in (entry.source.remote, entry.source.folder) if it}
    try:
        async with asyncio.timeout(backend.timeout_seconds):
            server = await find_server(connection, names)
            description, sample = await server.describe(), await server.tokenize(TOKENIZER_SAMPLE)
        find_files = partial(_local_files, entry, backend, description.source)
        files = await in_daemon_thread(find_files) if sample else None
        chat = files.chat if files else _text_chat(entry, server)
        if files and chat.encode([TOKENIZER_SAMPLE]) != [sample]:
            raise SetupError(
                f"model: the back end's {server.model} has another tokenizer than {entry.name}; "
                "name the model that it serves"
            )
        can_see = files.sees_images if files else "image" in (entry.inputs or ["image"])
        engine = RemoteEngine(connection, server, chat, description)
        can_see &= not isinstance(chat, TemplateChat)  # its prompt is not one turn of text
        async with asyncio.timeout(LOAD_SECONDS):
            await engine.start(entry, files.context_tokens if files else None, can_see)
    except BaseException as error:
        await connection.close()
        if isinstance(error, SystemOneError | TimeoutError):
            cause = getattr(error, "message", "the back end did not answer in time")
            kind = SetupError if isinstance(error, UnusableRoute) else BackEndAway
            raise kind(f"{connection.url}: {cause.partition('; retry')[0]}") from error
        raise
    return engine


def _local_files(
    entry: Entry, backend: BackendSettings, loaded: str | None
) -> checkpoint.Checkpoint | None:
    """Of the model that was named, or else of what the server has `loaded` if that is here too."""
    folder = checkpoint.locate_tokenizer(entry.source)
    if folder is None and loaded:
        source = Source(folder=loaded) if os.path.isabs(loaded) else Source(hub=loaded)
        folder = checkpoint.locate_tokenizer(source, download=False)
    return checkpoint.open_checkpoint(entry, backend, tokenizer_in=folder) if folder else None


def _text_chat(entry: Entry, server: OpenAIServer) -> TextChat:
    if entry.prompt.chat_template or entry.prompt.template not in ("auto", "none"):
        raise SetupError(
            f"{entry.name}: a prompt template needs the model's tokenizer, and vLLM or llama.cpp"
        )
    log.info("Prompts go to %s as text, without the tokenizer of %s", server.make, entry.name)
    return TextChat(entry.prompt)


def _as_png(image: Image) -> str:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return base64.b64encode(file.getbuffer()).decode()
