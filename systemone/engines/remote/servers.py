"""How each make of server describes its model, and gives the probabilities of chosen tokens."""

import contextlib
import math
from collections.abc import Collection, Sequence
from pathlib import PureWindowsPath
from typing import Any, ClassVar, TypeAlias
from urllib.parse import quote

from msgspec import Struct, structs

from systemone.engines.remote.connection import Connection, UnusableRoute, malformed
from systemone.prompts.chat import LABELS, PLACEHOLDER
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.messages import suggest

# By its id where we have the model's tokenizer, and otherwise by its text.
Token: TypeAlias = int | str

# The most that OpenAI's API returns.
TOP = 20
NO_LOGPROBS = "it has no `logprobs`; use a server and a model that return them"
THINKING = "the model began with a thinking token; turn its thinking off, or use another model"


class ChatTurn(Struct, frozen=True):
    """A prompt for the server's own chat template."""

    text: str
    # The beginning of the reply, which the model continues.
    reply: str = ""
    system: str | None = None
    # Each one's caption, and its PNG in base64. They come before the text.
    images: Sequence[tuple[str, str]] = ()
    # The length of the text's beginning that other questions share.
    shared: int = 0

    def messages(self, user: dict[str, Any]) -> list[dict[str, Any]]:
        before = [] if self.system is None else [{"role": "system", "content": self.system}]
        after = [{"role": "assistant", "content": self.reply}] if self.reply else []
        return [*before, {"role": "user", **user}, *after]


class ScoringCall(Struct, frozen=True):
    prompt: Sequence[Token] | ChatTurn
    targets: Sequence[Token]
    by_id: bool
    cache_salt: str | None = None
    # Whether the call before it had the same state.
    follows: bool = False


class Completion(Struct):
    # Of the likeliest tokens, or of the targets where the server can be asked for them.
    logprobs: dict[Token, float]
    prompt_tokens: int
    cached_tokens: int


class Description(Struct, frozen=True):
    # What tells this model from another.
    identity: list[Any]
    context_tokens: int | None = None
    # None: the server does not say.
    sees_images: bool | None = None
    # The hub id or the folder that it has loaded.
    source: str | None = None


class _Listed(Struct):
    id: str
    owned_by: str | None = None
    root: str | None = None
    max_model_len: int | None = None
    meta: dict[str, Any] | None = None


class _Listing(Struct):
    data: list[_Listed] | None


class _Candidate(Struct):
    token: str
    logprob: float | None = None
    # llama.cpp's own.
    id: int | None = None
    prob: float | None = None


class _Position(Struct):
    top_logprobs: list[_Candidate] | None = None
    top_probs: list[_Candidate] | None = None


class _Logprobs(Struct):
    content: list[_Position] | None = None
    # The form of `/completions`.
    top_logprobs: list[dict[str, float] | None] | None = None


class _Message(Struct):
    reasoning: str | None = None
    reasoning_content: str | None = None
    thinking: str | None = None

    def check(self) -> None:
        if self.reasoning or self.reasoning_content or self.thinking:
            raise malformed(THINKING)


class _Choice(Struct):
    logprobs: _Logprobs | None = None
    message: _Message | None = None


class _TokenDetails(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    prompt_tokens_details: _TokenDetails | None = None


class _Reply(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class OpenAIServer:
    """Any server of chat completions. It returns its likeliest tokens only."""

    make: ClassVar[str] = "an OpenAI-compatible server"
    # Whether it computes a shared state once for questions that arrive together.
    batches_questions: ClassVar[bool] = True
    # Whether a cache is kept apart for each account.
    separates_caches: ClassVar[bool] = False
    # Whether it is sure to go on from a reply's beginning, whatever its template.
    continues_replies: ClassVar[bool] = False

    def __init__(self, connection: Connection, model: str) -> None:
        self.model = model
        self._connection = connection

    async def describe(self) -> Description:
        listed = await self._listed()
        return Description([listed.root or listed.id], listed.max_model_len, source=listed.root)

    async def tokenize(self, text: str) -> list[int] | None:
        """None from a server that takes no tokens as a prompt."""
        return None

    async def complete(self, query: ScoringCall) -> Completion:
        return await self._post(query, {"temperature": 1}, TOP)

    async def _listed(self) -> _Listed:
        for listed in await _models(self._connection):
            if listed.id == self.model:
                return listed
        raise SystemOneError("BACKEND_UNAVAILABLE", f"the back end no longer has {self.model}")

    async def _post(self, query: ScoringCall, options: dict[str, Any], top: int) -> Completion:
        body = {"model": self.model, "max_tokens": 1, **options}
        if isinstance(turn := query.prompt, ChatTurn):
            route = "chat/completions"
            body |= {**_conversation(turn), "logprobs": True, "top_logprobs": top}
        else:
            route, body = "completions", body | {"prompt": turn, "logprobs": top}
        reply = await self._connection.call(f"{self._connection.url}/{route}", _Reply, body)
        choice = reply.choices[0] if reply.choices else _Choice()
        (choice.message or _Message()).check()
        given, usage = choice.logprobs or _Logprobs(), reply.usage or _Usage()
        if given.content:
            candidates = given.content[0].top_logprobs or given.content[0].top_probs or []
        else:
            first = (given.top_logprobs or [None])[0] or {}
            candidates = [_Candidate(*item) for item in first.items()]
        cached = (usage.prompt_tokens_details or _TokenDetails()).cached_tokens or 0
        return Completion(_by_token(candidates, by_id=query.by_id), usage.prompt_tokens, cached)


class _Tokens(Struct):
    tokens: list[int]


class VllmServer(OpenAIServer):
    make = "vLLM"
    separates_caches = continues_replies = True
    MAX_TARGETS = 128

    async def tokenize(self, text: str) -> list[int]:
        body = {"model": self.model, "prompt": text, "add_special_tokens": False}
        url = f"{self._connection.root}/tokenize"
        return (await self._connection.call(url, _Tokens, body)).tokens

    async def complete(self, query: ScoringCall) -> Completion:
        """A release that knows no `logprob_token_ids` ignores it, and returns its likeliest."""
        options: dict[str, Any] = {
            "temperature": 0,
            "cache_salt": query.cache_salt,
            "return_tokens_as_token_ids": query.by_id,
        }
        targets = query.targets if query.by_id else []
        logprobs: dict[Token, float] = {}
        for start in range(0, len(targets) or 1, self.MAX_TARGETS):
            options["logprob_token_ids"] = targets[start : start + self.MAX_TARGETS] or None
            completion = await self._post(query, options, TOP)
            logprobs |= completion.logprobs
        completion.logprobs = logprobs
        return completion


class _Piece(Struct):
    id: int
    # Bytes, for a part of a character.
    piece: str | list[int]


class _Pieces(Struct):
    tokens: list[_Piece]


class _GenerationSettings(Struct):
    n_ctx: int | None = None


class _Properties(Struct):
    model_path: str = ""
    chat_template: str = ""
    modalities: dict[str, bool] = {}
    default_generation_settings: _GenerationSettings | None = None


class _Rendered(Struct):
    prompt: str


class LlamaCppServer(OpenAIServer):
    make = "llama.cpp"
    # Each of its slots has its own cache, so the questions of a state must go to one in turn.
    batches_questions = False
    separates_caches = continues_replies = True
    # Lifts the targets above every other token, and is taken off again.
    BIAS = 50.0
    # The tokens that are read beside the targets, for their share of the whole.
    OTHERS = 8

    def __init__(self, connection: Connection, model: str) -> None:
        super().__init__(connection, model)
        self._label_ids: dict[Token, int] = {}
        self._frame: tuple[str, list[int]] | None = None

    async def describe(self) -> Description:
        meta = (await self._listed()).meta or {}
        url = f"{self._connection.root}/props?model={quote(self.model)}"
        found = await self._connection.call(url, _Properties)
        sizes = [meta.get(key) for key in ("n_vocab", "n_embd", "n_params", "size")]
        return Description(
            [PureWindowsPath(found.model_path).name, *sizes, found.chat_template],
            (found.default_generation_settings or _GenerationSettings()).n_ctx,
            found.modalities.get("vision", False),
        )

    async def tokenize(self, text: str) -> list[int]:
        return [it.id for it in await self._pieces(text)]

    async def complete(self, query: ScoringCall) -> Completion:
        """It returns only its likeliest tokens, but a bias can make the targets those."""
        options: dict[str, Any] = {"cache_prompt": query.follows or query.cache_salt is None}
        if not query.targets:
            return await self._post(query, options, TOP)
        if isinstance(turn := query.prompt, ChatTurn) and not turn.images:
            query = structs.replace(query, prompt=await self._in_parts(turn))
        if not query.by_id and not self._label_ids:
            pieces = await self._pieces("".join(f"\n{it} {it}" for it in LABELS[:26]))
            self._label_ids = {it.piece: it.id for it in pieces if isinstance(it.piece, str)}
        ids = {it: it if query.by_id else self._label_ids.get(it) for it in query.targets}
        lifted = {token: id for token, id in ids.items() if id is not None}
        options |= {
            "logit_bias": [[id, self.BIAS] for id in lifted.values()],
            "samplers": ["top_k"],
            "top_k": (top := len(lifted) + self.OTHERS),
            "post_sampling_probs": True,
        }
        completion = await self._post(query, options, top)
        logits = {
            token: value - self.BIAS * (token in lifted)
            for token, value in completion.logprobs.items()
        }
        total = math.log(math.fsum(map(math.exp, logits.values())))
        completion.logprobs = {token: value - total for token, value in logits.items()}
        return completion

    async def _in_parts(self, turn: ChatTurn) -> list[Token]:
        """It tokenises each part by itself, as our own engines do, and so gives their answers."""
        if self._frame is None:
            body = {"model": self.model, **_conversation(structs.replace(turn, text=PLACEHOLDER))}
            url = f"{self._connection.root}/apply-template"
            rendered = await self._connection.call(url, _Rendered, body)
            before, _, after = rendered.prompt.partition(PLACEHOLDER)
            if not (tail := await self.tokenize(after)):
                raise malformed("its chat template does not show the user's message before a reply")
            self._frame = before, tail
        head, tail = self._frame
        return [head + turn.text[: turn.shared], turn.text[turn.shared :], *tail]

    async def _pieces(self, text: str) -> list[_Piece]:
        body = {"model": self.model, "content": text, "with_pieces": True}
        url = f"{self._connection.root}/tokenize"
        return (await self._connection.call(url, _Pieces, body)).tokens


class _Tag(Struct):
    name: str
    digest: str


class _Tags(Struct):
    models: list[_Tag]


class _OllamaReply(Struct):
    message: _Message
    logprobs: list[_Position] | None = None
    prompt_eval_count: int = 0


class OllamaServer(OpenAIServer):
    """Its own route is used, because the compatible one cuts a long prompt and does not say so."""

    make = "Ollama"
    batches_questions = False

    async def describe(self) -> Description:
        tags = await self._connection.call(f"{self._connection.root}/api/tags", _Tags)
        return Description([it.digest for it in tags.models if it.name == self.model])

    async def complete(self, query: ScoringCall) -> Completion:
        turn = query.prompt
        assert isinstance(turn, ChatTurn)
        user = {
            "content": "".join(f"{caption}[img]" for caption, _ in turn.images) + turn.text,
            "images": [image for _, image in turn.images],
        }
        body: dict[str, Any] = {"model": self.model, "messages": turn.messages(user)}
        body |= dict.fromkeys(("stream", "think", "truncate", "shift"), False)
        body |= {"logprobs": True, "top_logprobs": TOP, "options": {"num_predict": 1}}
        reply = await self._connection.call(f"{self._connection.root}/api/chat", _OllamaReply, body)
        reply.message.check()
        candidates = (reply.logprobs or [_Position()])[0].top_logprobs or []
        return Completion(_by_token(candidates, by_id=False), reply.prompt_eval_count, 0)


# By the `owned_by` of their models. Ollama has none of its own.
MAKES = {"vllm": VllmServer, "llamacpp": LlamaCppServer}


async def find_server(connection: Connection, names: Collection[str]) -> OpenAIServer:
    """For the model that has one of `names`, in lower case."""
    models = await _models(connection)
    wanted = {*names, *(f"{name}:latest" for name in names)}
    found = [it for it in models if {it.id.lower(), (it.root or "").lower()} & wanted]
    # llama.cpp names its one model by its file, and answers to any name.
    if not found and [it.owned_by for it in models] == ["llamacpp"]:
        found = models
    if not found:
        name, served = min(names, key=len), [it.id for it in models]
        remedy = suggest(name, served) if served else "it has no models"
        raise SetupError(f"model: `{name}` is not on the back end; {remedy}")
    server = MAKES.get(found[0].owned_by or "", OllamaServer)(connection, found[0].id)
    # A gateway may pass on only OpenAI's routes.
    with contextlib.suppress(UnusableRoute):
        await server.tokenize("a")
        if (await server.describe()).identity:
            return server
    return OpenAIServer(connection, found[0].id)


async def _models(connection: Connection) -> list[_Listed]:
    return (await connection.call(f"{connection.url}/models", _Listing)).data or []


def _conversation(turn: ChatTurn) -> dict[str, Any]:
    return {
        "messages": turn.messages({"content": _content(turn)}),
        "continue_final_message": bool(turn.reply),
        "add_generation_prompt": not turn.reply,
        "chat_template_kwargs": {"enable_thinking": False, "thinking": False},
    }


def _content(turn: ChatTurn) -> str | list[dict[str, Any]]:
    if not turn.images:
        return turn.text
    parts: list[dict[str, Any]] = []
    for caption, image in turn.images:
        parts.append({"type": "text", "text": caption})
        parts.append({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}})
    return [*parts, {"type": "text", "text": turn.text}]


def _by_token(candidates: Sequence[_Candidate], *, by_id: bool) -> dict[Token, float]:
    """Two tokens may have the same text, and then count as one."""
    weights: dict[Token, float] = {}
    for it in candidates:
        token: Token = it.token
        if by_id and (id := str(it.token if it.id is None else it.id).removeprefix("token_id:")):
            token = int(id) if id.isdecimal() else id
        weight = it.prob if it.logprob is None else math.exp(min(it.logprob, 1))
        if weight is not None and not 0 <= weight <= 1.001:
            raise malformed("a probability is not between 0 and 1")
        if weight:
            weights[token] = weights.get(token, 0) + weight
    if not weights:
        raise malformed(NO_LOGPROBS)
    return {token: math.log(weight) for token, weight in weights.items()}
