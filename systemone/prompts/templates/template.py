"""A prompt template, compiled for one model: it turns questions into the text of whole prompts."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from systemone.config.catalog import PromptFormat
from systemone.prompts.chat import Chat, ChatFrame
from systemone.prompts.templates.labels import LabelTable
from systemone.prompts.templates.sandbox import Sandbox, TemplateError
from systemone.prompts.templates.spec import TemplateSpec
from systemone.prompts.templates.tokenizer import MarkedTokenizer
from systemone.prompts.templates.turns import TurnLayout, image_markup
from systemone.protocol.errors import SetupError

MAX_CHARACTERS = 4_000_000
REFUSED_VARIABLES = {
    "questions": "it would let one question change another's answer",
    "question.key": "a question's id never reaches the model",
}
SAMPLE_STATE = "sample state"


class Rendered(Struct, frozen=True):
    state_text: str | None
    # For each question, its marked text or the reason that it has none.
    prompts: list[str | TemplateError]


class PromptTemplate:
    def __init__(self, spec: TemplateSpec, chat: Chat, *, vision: bool) -> None:
        """Raises `SetupError` for a template that cannot be served."""
        self.spec = spec
        self.tokenizer = tokenizer = MarkedTokenizer(chat.tokenizer)
        state_text = spec.state.text if spec.state else None
        turns = [message.content for message in spec.messages] or [spec.prompt or ""]
        sources = {"turns": turns, "state_text": state_text, "boundary": tokenizer.boundary}
        in_sources = "\n".join([*turns, state_text or ""])
        markers = {text: it for text, it in tokenizer.markers.items() if text in in_sources}
        self._sandbox = Sandbox(**sources, markers=markers)
        self._layout = TurnLayout(spec, chat, tokenizer)
        # For `labels_for`: each type's tiers.
        self._label_texts: dict[str, Any] | None = None
        # By the number of images: the tokens and the text up to the last image.
        self.frames: dict[int, ChatFrame] = {}
        try:
            used = self._sandbox.call("compile", **sources, markers=markers)
            _check_variables(used)
            self.takes_images = vision and "images" in used
            self._image = tokenizer.mark(image_markup(chat)) if self.takes_images else ""
            self._label_texts = {kind: [(2, ["A", "B"])] for kind in spec.types}
            sample = self._sample(0)
            self.labels = LabelTable(spec, tokenizer.encode, chat.decode, sample)
            if self.takes_images:
                self.frame(1)
        except (TemplateError, ValueError) as error:
            raise SetupError(f"the template {error}") from error
        self._label_texts = None
        if "labels_for" in used:
            self._label_texts = {
                kind: [(upto, [label.text for label in labels]) for upto, labels in tiers]
                for kind, tiers in self.labels.tiers.items()
            }
        # Its part of the fingerprint. The sample covers the model's chat template.
        self.digest = spec, tokenizer.unmark(sample), self.labels.tiers

    def render(
        self,
        state: Any,
        questions: Sequence[dict[str, Any]],
        images: int,
        max_characters: int = MAX_CHARACTERS,
    ) -> Rendered:
        """Each question holds the variables `question` and `options`. Raises `TemplateError`."""
        reply = self._sandbox.call(
            "render",
            variables={
                "state": state,
                "images": self._image * images,
                "wording": self.spec.wording,
            },
            questions=questions,
            labels=self._label_texts,
            max_characters=min(max_characters, MAX_CHARACTERS),
        )
        prompts: list[str | TemplateError] = []
        turns = [""] * (len(self.spec.messages) or 1)
        for result in reply["questions"]:
            if isinstance(result, str):
                prompts.append(TemplateError(self.printable(result)))
            else:
                turns = [old[:n] + rest for old, (n, rest) in zip(turns, result, strict=True)]
                prompts.append(self._layout.join(turns))
        return Rendered(reply["state_text"], prompts)

    def frame(self, images: int) -> ChatFrame:
        """The engines process the images with the text before them, so that must be constant."""
        if images not in self.frames:
            before, found, _ = self._sample(images).partition(self._image * images)
            if not found or SAMPLE_STATE in before:
                raise TemplateError("must show `images` before the state")
            head = self.tokenizer.through_last_marker(before + found)
            head_text = self.tokenizer.unmark(head)
            self.frames[images] = ChatFrame(self.tokenizer.encode(head), head_text, "", "", [])
        return self.frames[images]

    @staticmethod
    def printable(message: str) -> str:
        """A caller must never learn a marker, or even the start of one."""
        return re.sub(r"\d{8,}|[\ue000\ue001]", "", message)

    def _sample(self, images: int) -> str:
        kind = "choice" if "choice" in self.spec.types else self.spec.types[0]
        keys = {"choice": ["x", "y"], "noul": self.spec.noul, "score": ["0", "1"]}[kind]
        criteria = list(keys) if kind == "score" else dict(zip(keys, keys, strict=True))
        given = ["criteria", "instructions", "type"]
        question = {"type": kind, "instructions": "s", "criteria": criteria, "given": given}
        options = [
            {"label": "AB"[index], "key": key, "description": key, "index": index}
            for index, key in enumerate(keys)
        ]
        variables = {"question": question, "options": options}
        (prompt,) = self.render(SAMPLE_STATE, [variables], images).prompts
        if isinstance(prompt, TemplateError):
            raise prompt
        return prompt


class TemplateChat(Chat):
    """The chat of a model whose decisions use a template in place of `prompt_format`."""

    def __init__(
        self,
        tokenizer: Any,
        prompt_format: PromptFormat,
        processor: Any,
        spec: TemplateSpec,
        *,
        vision: bool,
    ) -> None:
        super().__init__(tokenizer, prompt_format, processor)
        self.template = PromptTemplate(spec, self, vision=vision)

    def image_frame(self, tokens: list[int], images: int) -> ChatFrame:
        frame = self.template.frames.get(images)
        return frame if frame and tokens[: len(frame.head)] == frame.head else self.frame(images)


def _check_variables(used: list[str]) -> None:
    for name in used:
        if name in REFUSED_VARIABLES:
            raise SetupError(f"the variable `{name}` is not supported: {REFUSED_VARIABLES[name]}")
