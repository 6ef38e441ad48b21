"""A model's own chat template, split around a caller's text, and the labels that it can answer."""

import datetime
import functools
import json
from collections.abc import Sequence
from itertools import product
from string import ascii_uppercase
from typing import Any

from llguidance import LLTokenizer
from msgspec import Struct
from tokenizers import Tokenizer

from systemone.config.catalog import PromptFormat
from systemone.prompts.words import Words
from systemone.protocol.errors import SetupError

SLOT = "\ue000"
# Some templates print today's date, which would change the answers overnight.
TEMPLATE_DATE = datetime.date(2024, 7, 26)
LABELS = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]


class Frame(Struct, frozen=True):
    """A prompt is `head + encode(opening + text + closing) + tail`.

    The template's plain text on either side is tokenised with the caller's, as in training.
    """

    head: list[int]
    head_text: str
    opening: str
    closing: str
    tail: list[int]


class Label(Struct, frozen=True):
    text: str
    # The tokens that spell it where the answer goes: ` A`, `A` or both.
    tokens: tuple[int, ...]


class Chat:
    def __init__(self, tokenizer: Any, wording: PromptFormat, processor: Any = None) -> None:
        """Takes a tokenizer of transformers and, for a model that sees, its processor."""
        self.wording = wording
        self._templater = processor or tokenizer
        self._takes_parts = processor is not None
        if not (wording.chat_template or self._templater.chat_template):
            raise SetupError(
                "the model has no chat template; choose an instruction-tuned model, "
                "or give it a catalog entry with `prompt.chat_template`"
            )
        definition = json.loads(tokenizer.backend_tokenizer.to_str())
        definition |= {"truncation": None, "padding": None}
        self._whole = Tokenizer.from_str(json.dumps(definition))
        plain, self._control = _without_control_tokens(definition)
        self._words = Words(plain)
        starts_with_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        self._bos: str = tokenizer.bos_token if starts_with_bos else ""
        self._end: int | None = getattr(tokenizer, "eos_token_id", None)
        self._frames: dict[int, Frame] = {}
        self.labels = self._find_labels()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise a caller's texts. Whatever they hold, no control token comes out."""
        return [self._words.encode(text) for text in texts]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._whole.decode(tokens, skip_special_tokens=False))

    @functools.cached_property
    def vocabulary(self) -> LLTokenizer:
        """The tokens as a grammar sees them. It takes up to a second to make."""
        return LLTokenizer(self._whole.to_str(), eos_token=self._end)

    def frame(self, images: int = 0) -> Frame:
        if images not in self._frames:
            self._frames[images] = self._split(*self._render(images))
        return self._frames[images]

    def _render(self, images: int) -> tuple[str, str]:
        """The template's text before and after the caller's."""
        parts: list[dict[str, str]] = []
        for number in range(1, images + 1):
            caption = "\n" * (number > 1) + self.wording.image.format(number=number)
            parts += [{"type": "text", "text": caption}, {"type": "image"}]
        parts.append({"type": "text", "text": "\n" * (images > 0) + SLOT})
        turns = [("user", parts)]
        if self.wording.system is not None:
            turns.insert(0, ("system", [{"type": "text", "text": self.wording.system}]))
        text = self._templater.apply_chat_template(
            [
                {"role": role, "content": content if self._takes_parts else content[0]["text"]}
                for role, content in turns
            ],
            chat_template=self.wording.chat_template,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            thinking=False,
            strftime_now=TEMPLATE_DATE.strftime,
        )
        if text.count(SLOT) != 1:
            raise SetupError("the chat template must show the user's message once")
        before, after = text.split(SLOT)
        if after.rstrip().endswith("<think>"):
            after += "\n</think>\n\n"
        if after.endswith(":") and self.wording.reply:
            after += " "
        return self._bos + before.removeprefix(self._bos), after + self.wording.reply

    def _split(self, before: str, after: str) -> Frame:
        head = self._whole.encode(before, add_special_tokens=False)
        tail = self._whole.encode(after, add_special_tokens=False)
        head_end = max((i + 1 for i, id in enumerate(head.ids) if id in self._control), default=0)
        tail_start = min((i for i, id in enumerate(tail.ids) if id in self._control), default=None)
        opening_at = head.offsets[head_end - 1][1] if head_end else 0
        return Frame(
            head=head.ids[:head_end],
            head_text=before[:opening_at],
            opening=before[opening_at:],
            closing=after if tail_start is None else after[: tail.offsets[tail_start][0]],
            tail=[] if tail_start is None else tail.ids[tail_start:],
        )

    def _find_labels(self) -> list[Label]:
        """A to Z, then the pairs of letters that are one token where the answer goes."""
        _, after = self._render(0)
        context = self._whole.encode(after, add_special_tokens=False).ids
        start = len(self.decode(context))
        wanted = set(LABELS)
        token_of = {
            self.decode([*context, token])[start:]: token
            for piece, token in self._whole.get_vocab(with_added_tokens=False).items()
            if piece.lstrip("Ġ▁ ") in wanted
        }
        natural = "" if after[-1].isspace() or context[-1] in self._control else " "
        labels = [
            Label(text, tuple(token_of[s] for s in (" " + text, text) if s in token_of))
            for text in LABELS
            if natural + text in token_of
        ]
        if len(labels) < len(ascii_uppercase):
            raise SetupError("this tokenizer has no single tokens for the letters A to Z")
        return labels


def _without_control_tokens(definition: dict[str, Any]) -> tuple[Tokenizer, set[int]]:
    """A tokenizer that spells out every added token, such as `<think>`, not only special ones."""
    control = set()
    for added in definition["added_tokens"]:
        if added["content"].strip():  # runs of white space are ordinary text
            added["special"] = True
            control.add(added["id"])
    plain = Tokenizer.from_str(json.dumps(definition))
    plain.encode_special_tokens = True
    return plain, control
