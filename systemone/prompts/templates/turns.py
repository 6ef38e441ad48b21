"""Puts rendered turns into the model's chat template, which never sees a caller's text."""

import functools
import re
from collections.abc import Sequence

from msgspec import Struct

from systemone.prompts.chat import Chat
from systemone.prompts.templates.sandbox import Sandbox, TemplateError
from systemone.prompts.templates.spec import TemplateSpec
from systemone.prompts.templates.tokenizer import MarkedTokenizer
from systemone.protocol.errors import SetupError

# The white space around it shows whether the chat template trims a turn.
PLACEHOLDER = "\t\ue002{}\ue003\t"
FOUND_PLACEHOLDER = re.compile("(\t?)\ue002(\\d+)\ue003(\t?)")
MAX_CHAT_TEMPLATE_CHARACTERS = 1_000_000


class Slot(Struct, frozen=True):
    turn: int
    trim_start: bool
    trim_end: bool


class TurnLayout:
    def __init__(self, spec: TemplateSpec, chat: Chat, tokenizer: MarkedTokenizer) -> None:
        self._spec, self._chat, self._tokenizer = spec, chat, tokenizer
        # By which turns are empty, since some chat templates leave those out.
        self._parts: dict[tuple[bool, ...], list[str | Slot]] = {}

    def join(self, turns: Sequence[str]) -> str:
        if not self._spec.messages:
            return turns[0]
        if (empty := tuple(not turn for turn in turns)) not in self._parts:
            self._parts[empty] = self._split(empty)
        pieces = []
        for part in self._parts[empty]:
            if isinstance(part, Slot):
                text = turns[part.turn].lstrip() if part.trim_start else turns[part.turn]
                part = text.rstrip() if part.trim_end else text
            pieces.append(part)
        return "".join(pieces)

    def _split(self, empty: tuple[bool, ...]) -> list[str | Slot]:
        contents = ["" if blank else PLACEHOLDER.format(turn) for turn, blank in enumerate(empty)]
        roles = [message.role for message in self._spec.messages]
        expected = [str(turn) for turn, blank in enumerate(empty) if not blank]
        # A vision model's template may take only lists of parts.
        for as_parts in (False, True):
            messages = [
                {"role": role, "content": [{"type": "text", "text": text}] if as_parts else text}
                for role, text in zip(roles, contents, strict=True)
            ]
            try:
                text = self._chat.apply_template(messages, thinking=self._spec.thinking)
            except Exception as error:
                problem = str(error)
                continue
            pieces = FOUND_PLACEHOLDER.split(text + self._spec.reply)
            if sorted(pieces[2::4], key=int) == expected:
                break
            problem = "it does not show each turn once"
        else:
            raise SetupError(f"the model's chat template cannot take these messages: {problem}")
        parts: list[str | Slot] = [self._tokenizer.mark(pieces[0])]
        for at in range(1, len(pieces), 4):
            start, turn, end, after = pieces[at : at + 4]
            parts += [Slot(int(turn), not start, not end), self._tokenizer.mark(after)]
        return parts


def image_markup(chat: Chat) -> str:
    """What the model's chat template writes for one image."""
    first, last = ({"type": "text", "text": text} for text in ("\ue002", "\ue003"))
    content = [first, {"type": "image"}, last]
    text = chat.apply_template([{"role": "user", "content": content}])
    if not (markup := text.partition("\ue002")[2].partition("\ue003")[0]):
        raise SetupError("the model's chat template does not place images between texts")
    return markup


@functools.cache
def check_chat_template(source: str) -> None:
    """transformers runs it in Jinja's sandbox but without limits, so it has a trial run first."""
    sandbox = Sandbox()
    try:
        for content in ("text", [{"type": "text", "text": "text"}]):
            variables = {
                "messages": [{"role": "user", "content": content}],
                "add_generation_prompt": True,
                "bos_token": "",
                "eos_token": "",
            }
            limit = {"max_characters": MAX_CHAT_TEMPLATE_CHARACTERS}
            if not sandbox.call("try_chat_template", source=source, variables=variables, **limit):
                raise TemplateError("writes too much")
    except TemplateError as error:
        raise SetupError(
            f"the model's chat template {error}; replace it with `prompt.chat_template`"
        ) from error
    finally:
        sandbox.close()
