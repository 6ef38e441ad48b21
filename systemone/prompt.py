"""Step 2: the state is tokenised once, and each question gets its options under labels."""

import functools
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from systemone.engines.base import Read
from systemone.engines.chat import Chat
from systemone.errors import invalid
from systemone.schema import Choice, Noul, Question, Request, Score, Text
from systemone.settings import Layout

DEFAULT_INSTRUCTIONS = "Which choice fits best?"
DEFAULT_NOUL_INSTRUCTIONS = "Is this true?"
# Below this, computing the options again costs less than one pass over the weights.
QUESTION_FIRST_OPTIONS = 20
# Programs ask the same questions again and again, so their tokens are kept.
CACHED_TEXTS = 512
LONGEST_CACHED_TEXT = 16_000


class Prompt(Struct, frozen=True):
    """One question's tokens, in one order. Prompts that share a prefix hold the same list."""

    place: str
    prefix: list[int]
    read: Read
    # For each option, in the request's order, the tokens that spell its label.
    # Joined, they are `read.targets`.
    spellings: Sequence[tuple[int, ...]]


class Prompter:
    def __init__(self, chat: Chat, layout: Layout, orders: int = 1) -> None:
        self._chat = chat
        self._layout = layout
        self._orders = orders
        self._spellings = [label.tokens for label in chat.labels]
        self._encode_cached = functools.lru_cache(CACHED_TEXTS)(self._encode)

    def build(self, request: Request) -> list[Prompt]:
        wording, images = self._chat.wording, len(request.images or ())
        frame = self._chat.frame(images)
        state = wording.state.format(state=render(request.state)) if request.state != "" else ""
        state_first: list[int] | None = None
        state_last: list[int] | None = None
        prompts = []
        for place, asked, spellings in self._ask(request):
            if not images and self._goes_first(len(spellings), asked, state):
                prefix = frame.head + self._encode_repeated(f"{frame.opening}{asked}\n")
                suffix = state_last = state_last or (
                    self._encode(state + wording.closing + frame.closing) + frame.tail
                )
            else:
                prefix = state_first = state_first or (
                    frame.head + self._encode(frame.opening + state)
                )
                suffix = self._encode_repeated(asked + wording.closing + frame.closing) + frame.tail
            targets = [token for tokens in spellings for token in tokens]
            prompts.append(Prompt(place, prefix, Read(suffix, targets), spellings))
        return prompts

    def _ask(self, request: Request) -> Iterator[tuple[str, str, list[tuple[int, ...]]]]:
        """Each question in each of its orders: its place, its text and its options' labels."""
        for name, question in request.questions.items():
            place, options = f"questions.{name}", list(option_texts(question))
            if len(options) > (most := len(self._spellings)):
                problem = f"this model has labels for {most} options; send at most that many"
                raise invalid(f"{place}.criteria", problem, limit=most)
            for order in option_orders(len(options), self._orders, isinstance(question, Score)):
                asked = self._word(question, [options[option] for option in order])
                positions = sorted(range(len(order)), key=order.__getitem__)
                yield place, asked, [self._spellings[position] for position in positions]

    def _goes_first(self, options: int, question: str, state: str) -> bool:
        """Whether requests gain more by sharing this question than questions by sharing the state.

        It looks at no other question, so that none can change this one's answer.
        """
        long = options >= QUESTION_FIRST_OPTIONS and len(question) > len(state)
        return self._layout == "auto" and long

    def _word(self, question: Question, texts: list[str]) -> str:
        wording, labels = self._chat.wording, self._chat.labels
        # An option's further lines are indented, so that none can pass for another option.
        options = "\n".join(
            wording.option.format(label=label.text, text=text.replace("\n", "\n   "))
            for label, text in zip(labels, texts, strict=False)
        )
        default = DEFAULT_NOUL_INSTRUCTIONS if isinstance(question, Noul) else DEFAULT_INSTRUCTIONS
        instructions = wording.question.format(
            instructions=render(question.instructions) or default
        )
        return instructions + wording.options.format(options=options)

    def _encode(self, text: str) -> list[int]:
        return self._chat.encode([text])[0]

    def _encode_repeated(self, text: str) -> list[int]:
        return self._encode_cached(text) if len(text) <= LONGEST_CACHED_TEXT else self._encode(text)


def render(text: Text | None) -> str:
    """A caller's text as the model sees it; JSON keeps its key order, numbers and characters."""
    if text is None or isinstance(text, str):
        return text or ""
    return msgspec.json.format(msgspec.json.encode(text), indent=0).decode()


def count_options(question: Question) -> int:
    return 2 if isinstance(question, Noul) else len(question.criteria)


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
    turned = [given[start:] + given[:start] for start in starts]
    return [order for rotation in turned for order in (rotation, rotation[::-1])][:orders]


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
