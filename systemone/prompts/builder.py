"""Builds every task's prompts. The state is tokenised once, and each option gets a label."""

import functools
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, structs

from systemone.config.settings import Layout
from systemone.prompts.chat import Chat
from systemone.prompts.length import refuse_if_far_too_long
from systemone.protocol.errors import invalid
from systemone.protocol.schema import Choice, Noul, Question, Request, Score, Text

DEFAULT_INSTRUCTIONS = "Which choice fits best?"
DEFAULT_NOUL_INSTRUCTIONS = "Is this true?"
# Below this, computing the options again costs less than one pass over the weights.
QUESTION_FIRST_OPTIONS = 20
# Programs ask the same questions again and again, so their tokens are cached.
CACHED_TEXTS = 512
MAX_CACHED_CHARACTERS = 16_000
# The end of a name such as `B`, `Team B` or `plan_b`.
LETTER = re.compile(r"(?:^|[\s_(-])([A-Za-z])[.)]?$")


class Prompt(Struct, frozen=True):
    """One question's tokens, in one order. Prompts that share a prefix hold the same list."""

    # Where the question stands in the request, for error messages.
    place: str
    prefix: list[int]
    suffix: list[int]
    # For each option, in the request's order, the tokens of its label (` A`, `A` or both).
    label_tokens: Sequence[tuple[int, ...]]
    # A template's temperature for this question.
    temperature: float | None = None
    # Whether its options were trimmed, or moved to the letters that name them.
    respelled: bool = False
    # In place of its labels, this many of the likeliest tokens are read.
    top: int = 0

    @property
    def targets(self) -> list[int]:
        return [token for tokens in self.label_tokens for token in tokens]


class _Formatted(NamedTuple):
    """A question in one order of its options."""

    text: str
    label_tokens: list[tuple[int, ...]]
    respelled: bool


class PromptBuilder:
    # Whether `build` must stay off the event loop, however short the request is.
    blocks = False
    # A template's part of the fingerprint.
    digest: object = None
    # The most of a state that a template shows.
    max_state_tokens = sys.maxsize

    def __init__(
        self,
        chat: Chat,
        layout: Layout,
        orders: int = 1,
        context_tokens: int = sys.maxsize,
        unfitted_orders: int | None = None,
    ) -> None:
        self.question_types = ["noul", "choice", "score"]
        self._chat = chat
        self._layout = layout
        # By whether the question has no head, which would cancel the bias of a position itself.
        self._orders = {False: orders, True: unfitted_orders or orders}
        self._context_tokens = context_tokens
        # By a question's JSON: its text and its options' labels, in each of its orders.
        self._formatted: dict[tuple[bytes, int], list[_Formatted]] = {}
        self._label_tokens = [label.tokens for label in chat.labels]
        self._encode_cached = functools.lru_cache(CACHED_TEXTS)(self._encode)

    def max_options(self, kind: str) -> int:
        return len(self._label_tokens)

    def build(self, request: Request, unfitted: Collection[str] = ()) -> list[Prompt]:
        """A prompt for each question of a decision, in each of its orders."""
        prompt_format, images = self._chat.prompt_format, len(request.images or ())
        frame, text = self._chat.frame(images), render(request.state)
        state = self._format_state(text)
        state_first: list[int] | None = None
        state_last: list[int] | None = None
        prompts = []
        for place, (question_text, label_tokens, respelled) in self._questions(request, unfitted):
            # By the question alone, so that its calibration covers one kind of prompt.
            if self._layout == "auto" and len(label_tokens) >= QUESTION_FIRST_OPTIONS:
                prefix = frame.head + self._encode_repeated(
                    f"{frame.opening}{question_text}\n", place
                )
                suffix = state_last = state_last or (
                    self._encode(state + prompt_format.closing + frame.closing, "state")
                    + frame.tail
                )
            else:
                prefix = state_first = state_first or self.state_prefix(text, images)
                suffix = self._suffix(question_text + prompt_format.closing, images, place)
            prompts.append(Prompt(place, prefix, suffix, label_tokens, None, respelled))
        if images and state_last:
            # The images are processed once, so every prompt needs the same prefix.
            head = frame.head
            return [
                structs.replace(it, prefix=head, suffix=it.prefix[len(head) :] + it.suffix)
                for it in prompts
            ]
        return prompts

    def state_prefix(self, state: str, images: int) -> list[int]:
        """The same tokens for every task, so that they share the engine's prefix cache."""
        frame = self._chat.frame(images)
        return frame.head + self._encode(frame.opening + self._format_state(state), "state")

    def choice(
        self, place: str, prefix: list[int], question: str, options: Sequence[str], images: int
    ) -> Prompt:
        """A prompt that asks for one of `options` after the state."""
        question_text = self._format_question(question, options) + self._chat.prompt_format.closing
        suffix = self._suffix(question_text, images, place)
        return Prompt(place, prefix, suffix, self._label_tokens[: len(options)])

    def open_suffix(
        self, place: str, question: str, closing: str, reply: str, images: int
    ) -> list[int]:
        """What follows the state for a question whose reply is begun, for the model to finish."""
        prompt_format, frame = self._chat.prompt_format, self._chat.frame(images)
        ending = frame.closing + self._chat.decode(frame.tail)
        space = " " if ending.endswith(prompt_format.reply or "\0") else ""
        question_text = prompt_format.question.format(instructions=question) + closing
        return self._suffix(question_text, images, place) + self._encode(space + reply, place)

    def _questions(
        self, request: Request, unfitted: Collection[str]
    ) -> Iterator[tuple[str, _Formatted]]:
        """Each question in each of its orders, after its place."""
        for name, question in request.questions.items():
            place, count = f"questions.{name}", self._orders[name in unfitted]
            key = msgspec.json.encode(question), count
            if (orders := self._formatted.get(key)) is None:
                orders = [*self._format_orders(question, place, count)]
                if len(self._formatted) >= CACHED_TEXTS:
                    self._formatted.clear()
                if len(key[0]) <= MAX_CACHED_CHARACTERS:
                    self._formatted[key] = orders
            for formatted in orders:
                yield place, formatted

    def _format_orders(self, question: Question, place: str, count: int) -> Iterator[_Formatted]:
        options = list(option_texts(trimmed(question)))
        if len(options) > (limit := len(self._label_tokens)):
            problem = f"this model has labels for {limit} options; send at most that many"
            raise invalid(f"{place}.criteria", problem, limit=limit)
        instructions = render(question.instructions) or (
            DEFAULT_NOUL_INSTRUCTIONS if isinstance(question, Noul) else DEFAULT_INSTRUCTIONS
        )
        respelled = is_respelled(question, count)
        for order in arrangements(question, count):
            text = self._format_question(instructions, [options[option] for option in order])
            positions = sorted(range(len(order)), key=order.__getitem__)
            yield _Formatted(text, [self._label_tokens[at] for at in positions], respelled)

    def _format_state(self, state: str) -> str:
        return self._chat.prompt_format.state.format(state=state) if state else ""

    def _format_question(self, instructions: str, options: Sequence[str]) -> str:
        prompt_format = self._chat.prompt_format
        # An option's further lines are indented, so that none can pass for another option.
        lines = "\n".join(
            prompt_format.option.format(label=label.text, text=text.replace("\n", "\n   "))
            for label, text in zip(self._chat.labels, options, strict=False)
        )
        question = prompt_format.question.format(instructions=instructions)
        return question + prompt_format.options.format(options=lines)

    def _suffix(self, text: str, images: int, place: str) -> list[int]:
        frame = self._chat.frame(images)
        return self._encode_repeated(text + frame.closing, place) + frame.tail

    def _encode(self, text: str, place: str) -> list[int]:
        refuse_if_far_too_long(self._chat, text, self._context_tokens, place)
        return self._chat.encode([text])[0]

    def _encode_repeated(self, text: str, place: str) -> list[int]:
        encode = self._encode_cached if len(text) <= MAX_CACHED_CHARACTERS else self._encode
        return encode(text, place)


def render(text: Text | None) -> str:
    """A caller's text as the model sees it; JSON keeps its key order, numbers and characters."""
    if text is None or isinstance(text, str):
        return text or ""
    return msgspec.json.format(msgspec.json.encode(text), indent=0).decode()


def count_options(question: Question) -> int:
    return 2 if isinstance(question, Noul) else len(question.criteria)


def trimmed(question: Question) -> Question:
    """White space around an option would draw the answer to it. It stays where it alone differs."""

    def trim(text: Any) -> Any:
        return text.strip() if isinstance(text, str) else text

    criteria: Any = question.criteria
    if isinstance(criteria, dict):
        names = [*map(trim, criteria)]
        names = names if len(set(names)) == len(names) else [*criteria]
        criteria = dict(zip(names, map(trim, criteria.values()), strict=True))
    elif criteria:
        criteria = [*map(trim, criteria)]
    return structs.replace(question, criteria=criteria)


def arrangements(question: Question, orders: int) -> list[list[int]]:
    """The orders to read its options in. One that is named `B` always has the label B."""
    count = count_options(question)
    plain = option_orders(count, orders, isinstance(question, Score))
    if not isinstance(question, Choice):
        return plain
    letters = (LETTER.search(name.strip()) for name in question.criteria)
    places = {at: ord(it[1].upper()) - ord("A") for at, it in enumerate(letters) if it}
    fixed = {place: option for option, place in places.items() if place < count}
    if not fixed or len(set(places.values())) < len(places):
        return plain
    arranged = []
    for order in plain:
        free = (option for option in order if option not in fixed.values())
        arranged.append(tuple(fixed[at] if at in fixed else next(free) for at in range(count)))
    return [list(order) for order in dict.fromkeys(arranged)]


def is_respelled(question: Question, orders: int = 1) -> bool:
    plain = option_orders(count_options(question), orders, isinstance(question, Score))
    return trimmed(question) != question or arrangements(question, orders) != plain


@functools.cache
def option_orders(options: int, orders: int, is_scale: bool) -> list[list[int]]:
    """Up to `orders` arrangements that spread every option over the positions, the given first."""
    given = list(range(options))
    if is_scale:  # only its two directions read as a scale
        return [given, given[::-1]][:orders]
    if orders >= options:
        return [given[start:] + given[:start] for start in given]
    pairs = (orders + 1) // 2
    starts = [pair * options // pairs for pair in range(pairs)]
    rotations = [given[start:] + given[:start] for start in starts]
    return [order for rotation in rotations for order in (rotation, rotation[::-1])][:orders]


def option_texts(question: Question) -> Iterator[str]:
    if isinstance(question, Noul):
        sides = question.criteria or {}
        yield render(sides.get("true")) or "Yes"
        yield render(sides.get("false")) or "No"
    elif isinstance(question, Choice):
        for name, description in question.criteria.items():
            yield f"{name}: {shown}" if (shown := render(description)) else name
    else:
        for index, level in enumerate(question.criteria):
            yield render(level) or f"Level {index}"


def option_descriptions(question: Question) -> list[str]:
    """Empty for a noul, whose yes and no do not resemble the states that they are true of."""
    if isinstance(question, Noul):
        return []
    if not isinstance(question, Choice):
        return [render(level) for level in question.criteria]
    return [
        ": ".join(filter(None, [_in_words(name), render(description)]))
        for name, description in question.criteria.items()
    ]


def _in_words(name: str) -> str:
    """`card_arrival` and `cardArrival` become two words."""
    return re.sub(r"_+|(?<=[a-z])(?=[A-Z][a-z])", " ", name)
