"""A model's own chat template, split around a caller's text, and the label tokens for options."""

import datetime
import functools
import json
from collections.abc import Callable, Sequence
from itertools import product
from string import ascii_uppercase
from typing import Any

from llguidance import LLTokenizer
from msgspec import Struct
from PIL.Image import Image
from tokenizers import Tokenizer

from systemone.config.catalog import PromptFormat
from systemone.inputs.images import Resolution
from systemone.prompts.word_cache import WordCache
from systemone.protocol.errors import SetupError

PLACEHOLDER = "\ue000"
# Some templates print today's date, which would change the answers overnight.
TEMPLATE_DATE = datetime.date(2024, 7, 26)
LABELS = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]


class ChatFrame(Struct, frozen=True):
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
    # Its tokens at the answer position: ` A`, `A` or both.
    tokens: tuple[int, ...]


class Chat:
    def __init__(self, tokenizer: Any, prompt_format: PromptFormat, processor: Any = None) -> None:
        """Takes a tokenizer of transformers and, for a vision model, its processor."""
        self.prompt_format = prompt_format
        self._template_source = processor or tokenizer
        self._text_template_source = tokenizer if tokenizer.chat_template else self._template_source
        self._takes_parts = processor is not None
        if not (prompt_format.chat_template or self._template_source.chat_template):
            raise SetupError(
                "the model has no chat template; choose an instruction-tuned model, "
                "or give it a catalog entry with `prompt.chat_template`"
            )
        definition = json.loads(tokenizer.backend_tokenizer.to_str())
        definition |= {"truncation": None, "padding": None}
        self.tokenizer = Tokenizer.from_str(json.dumps(definition))
        plain, self._control_ids = _without_control_tokens(definition)
        self._words = WordCache(plain)
        starts_with_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        self._bos: str = tokenizer.bos_token if starts_with_bos else ""
        self._eos_id: int | None = getattr(tokenizer, "eos_token_id", None)
        self._frames: dict[int, ChatFrame] = {}
        self.labels = self._find_labels()
        # Shrinks a decoded image towards the size that the model takes.
        self.scale_image: Callable[[Image], Image] = lambda image: image
        self.resolution = Resolution()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise a caller's texts. Whatever they hold, no control token comes out."""
        return [self._words.encode(text) for text in texts]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=False))

    @functools.cached_property
    def vocabulary(self) -> LLTokenizer:
        """The vocabulary for guided decoding. It takes up to a second to build."""
        return LLTokenizer(self.tokenizer.to_str(), eos_token=self._eos_id)

    def frame(self, images: int = 0) -> ChatFrame:
        if images not in self._frames:
            self._frames[images] = self._split(*self._render(images))
        return self._frames[images]

    def image_frame(self, tokens: list[int], images: int) -> ChatFrame:
        """The frame whose head, with its image placeholders, these tokens begin with."""
        return self.frame(images)

    def apply_template(self, messages: list[dict[str, Any]], *, thinking: bool = False) -> str:
        """Only for trusted text: its result is tokenised with control tokens."""
        has_parts = any(isinstance(message["content"], list) for message in messages)
        source = self._template_source if has_parts else self._text_template_source
        text: str = source.apply_chat_template(
            messages,
            chat_template=self.prompt_format.chat_template,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=thinking,
            thinking=thinking,
            strftime_now=TEMPLATE_DATE.strftime,
        )
        return text

    def _render(self, images: int) -> tuple[str, str]:
        """The template's text before and after the caller's."""
        parts: list[dict[str, str]] = []
        for number in range(1, images + 1):
            caption = "\n" * (number > 1) + self.prompt_format.image.format(number=number)
            parts += [{"type": "text", "text": caption}, {"type": "image"}]
        parts.append({"type": "text", "text": "\n" * (images > 0) + PLACEHOLDER})
        turns = [("user", parts)]
        if self.prompt_format.system is not None:
            turns.insert(0, ("system", [{"type": "text", "text": self.prompt_format.system}]))
        text = self.apply_template(
            [
                {"role": role, "content": content if self._takes_parts else content[0]["text"]}
                for role, content in turns
            ]
        )
        if text.count(PLACEHOLDER) != 1:
            raise SetupError("the chat template must show the user's message once")
        before, after = text.split(PLACEHOLDER)
        if after.rstrip().endswith("<think>"):
            after += "\n</think>\n\n"
        if after.endswith(":") and self.prompt_format.reply:
            after += " "
        return self._bos + before.removeprefix(self._bos), after + self.prompt_format.reply

    def _split(self, before: str, after: str) -> ChatFrame:
        head = self.tokenizer.encode(before, add_special_tokens=False)
        tail = self.tokenizer.encode(after, add_special_tokens=False)
        head_end = max(
            (i + 1 for i, id in enumerate(head.ids) if id in self._control_ids), default=0
        )
        tail_start = min(
            (i for i, id in enumerate(tail.ids) if id in self._control_ids), default=None
        )
        opening_at = head.offsets[head_end - 1][1] if head_end else 0
        return ChatFrame(
            head=head.ids[:head_end],
            head_text=before[:opening_at],
            opening=before[opening_at:],
            closing=after if tail_start is None else after[: tail.offsets[tail_start][0]],
            tail=[] if tail_start is None else tail.ids[tail_start:],
        )

    def _find_labels(self) -> list[Label]:
        """A to Z, then the pairs of letters that are one token at the answer position."""
        _, after = self._render(0)
        context = self.tokenizer.encode(after, add_special_tokens=False).ids
        start = len(self.decode(context))
        wanted = set(LABELS)
        token_of = {
            self.decode([*context, token])[start:]: token
            for piece, token in self.tokenizer.get_vocab(with_added_tokens=False).items()
            if piece.lstrip("Ġ▁ ") in wanted
        }
        natural = "" if after[-1].isspace() or context[-1] in self._control_ids else " "
        labels = [
            Label(text, tuple(token_of[s] for s in (" " + text, text) if s in token_of))
            for text in LABELS
            if natural + text in token_of
        ]
        if len(labels) < len(ascii_uppercase):
            raise SetupError("this tokenizer has no single tokens for the letters A to Z")
        return labels


def _without_control_tokens(definition: dict[str, Any]) -> tuple[Tokenizer, set[int]]:
    """A tokenizer that treats all added tokens, even `<think>`, as plain text, and their ids."""
    control = set()
    for added in definition["added_tokens"]:
        if added["content"].strip():  # runs of white space are ordinary text
            added["special"] = True
            control.add(added["id"])
    plain = Tokenizer.from_str(json.dumps(definition))
    plain.encode_special_tokens = True
    return plain, control
