"""Prompts as text, for a server that applies the chat template and the tokenizer itself."""

import re
from collections.abc import Sequence

from systemone.config.catalog import PromptFormat
from systemone.engines.image_scaling import MAX_PIXELS, limit_size
from systemone.inputs.images import Resolution
from systemone.prompts.chat import LABELS, Chat, ChatFrame, Label

# About as a tokenizer splits text, or a little finer.
PIECE = re.compile(r" ?[A-Za-z]{1,8}| ?[!-/:-@\[-`{-~]{1,2}|\s{1,8}|.", re.DOTALL)
# Just inside what may be a control token: <|im_end|>, </s>, <think>, [INST], [img-0], ]~b].
CONTROL = re.compile(
    r"(?<=[<◁])(?=[^\s<>]{1,64}[>▷])"
    r"|(?<=\[)(?=[/|@]?(?:g?[A-Z][A-Za-z_]|[a-z]+\||img)[^\s\[\]]{0,64}\])"
    r"|(?<=\])(?=~)|(?<=~)(?=\[)"
)


def escape(text: str) -> str:
    """Such a server reads a control token's spelling as that token, unless a space breaks it."""
    return CONTROL.sub(" ", text)


class TextChat(Chat):
    """Stands in for a tokenizer that we lack. A token is a piece of the text, as a number.

    So prompts are built as for any model, and their lengths are estimates.
    """

    def __init__(self, prompt_format: PromptFormat) -> None:
        self.prompt_format = prompt_format
        # Only single letters are sure to be one token.
        self.labels = [Label(it, (token_of(f" {it}"), token_of(it))) for it in LABELS[:26]]
        self.scale_image, self.resolution = limit_size, Resolution(MAX_PIXELS)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[*map(token_of, PIECE.findall(text))] for text in texts]

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(it.to_bytes((it.bit_length() + 7) // 8)[1:] for it in tokens).decode()

    def frame(self, images: int = 0) -> ChatFrame:
        return ChatFrame(head=[], head_text="", opening="", closing="", tail=[])


def token_of(piece: str) -> int:
    return int.from_bytes(b"\1" + piece.encode())
