"""Builds decisions' prompts from a template. Extraction keeps the shorthand format."""

import logging
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct, structs

from systemone.config.catalog import Entry
from systemone.config.settings import BackendSettings
from systemone.prompts.builder import (
    Prompt,
    PromptBuilder,
    arrangements,
    is_respelled,
    render,
    trimmed,
)
from systemone.prompts.chat import Chat, Label
from systemone.prompts.length import refuse_if_far_too_long
from systemone.prompts.templates.sandbox import TemplateError
from systemone.prompts.templates.template import TemplateChat
from systemone.prompts.templates.worker import shared_length
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.schema import Choice, Noul, Question, Request

log = logging.getLogger(__name__)

# More than any text averages. It bounds a template's output before that is tokenised.
MAX_CHARACTERS_PER_TOKEN = 32


def create_builder(
    chat: Chat, entry: Entry, backend: BackendSettings, context_tokens: int
) -> PromptBuilder:
    """The template's builder where the model has one, and otherwise that of the shorthand keys."""
    layout = backend.layout or entry.prompt.layout
    orders, unfitted = backend.orders or 1, backend.orders or entry.orders
    if not isinstance(chat, TemplateChat):
        return PromptBuilder(chat, layout, orders, context_tokens, unfitted)
    if layout == "auto":
        log.warning("%s has a prompt template, so `layout: auto` does not apply to it", entry.name)
    return TemplateBuilder(chat, orders, context_tokens, unfitted)


class Variant(Struct, frozen=True):
    """A question in one order of its options."""

    place: str
    variables: dict[str, Any]
    # In the request's order.
    labels: list[Label]
    temperature: float
    respelled: bool


class TemplateBuilder(PromptBuilder):
    # It waits for another process.
    blocks = True

    def __init__(
        self, chat: TemplateChat, orders: int, context_tokens: int, unfitted_orders: int
    ) -> None:
        super().__init__(chat, "state_first", orders, context_tokens, unfitted_orders)
        self._template = template = chat.template
        self.digest = template.digest
        if (shown := template.spec.state) and shown.max_tokens:
            self.max_state_tokens = shown.max_tokens
        self.question_types = [it for it in self.question_types if it in template.spec.types]

    def max_options(self, kind: str) -> int:
        return self._template.labels.limit(kind) if kind in self.question_types else 0

    def build(self, request: Request, unfitted: Collection[str] = ()) -> list[Prompt]:
        images = len(request.images or ())
        variants = [
            variant
            for name, question in request.questions.items()
            for variant in self._variants(
                f"questions.{name}", question, self._orders[name in unfitted]
            )
        ]
        state = render(request.state)
        if len(state) > self._context_tokens and len(variants) > 4:
            # Refuses a huge state before it is copied for every question.
            (text,), _ = self._render(request, variants[:1], images)
            self._check_length(text, "state")
        texts, other = self._render(request, variants, images)
        # A template may begin differently for some questions. Those that agree for as long as
        # the state is share a prefix; with images all must, since those are processed once.
        state_length = 0 if images else len(state)
        groups: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            groups.setdefault(text[:state_length], []).append(index)
        prompts = {}
        for start, members in groups.items():
            group = [texts[index] for index in members]
            compared = [*group, other] if other.startswith(start) and other else group
            shared = shared_length(min(compared), max(compared))
            prefix, suffixes = self._encode_group(group, shared, [variants[i] for i in members])
            if images and prefix[: len(head := self._template.frame(images).head)] != head:
                raise _unsupported("images: this model's prompt template cannot place them here")
            for index, suffix in zip(members, suffixes, strict=True):
                variant = variants[index]
                tokens = [label.tokens for label in variant.labels]
                prompts[index] = Prompt(
                    variant.place, prefix, suffix, tokens, variant.temperature, variant.respelled
                )
        return [prompts[index] for index in range(len(variants))]

    def _render(
        self, request: Request, variants: list[Variant], images: int
    ) -> tuple[list[str], str]:
        """Also renders other instructions, to show where the part ends that any question shares."""
        first = variants[0].variables
        other = first | {"question": first["question"] | {"instructions": "\ue002"}}
        questions = [*(variant.variables for variant in variants), other]
        limit = self._context_tokens * MAX_CHARACTERS_PER_TOKEN
        try:
            rendered = self._template.render(request.state, questions, images, limit)
        except TemplateError as error:
            raise self._template_failed("state", error) from error
        self._check_state(rendered.state_text)
        texts = []
        for variant, text in zip(variants, rendered.prompts, strict=False):
            if isinstance(text, TemplateError):
                is_state = len(render(request.state)) > limit / 2
                raise self._template_failed("state" if is_state else variant.place, text)
            texts.append(text)
        return texts, last if isinstance(last := rendered.prompts[-1], str) else ""

    def _check_state(self, text: str | None) -> None:
        state = self._template.spec.state
        if text and state and (limit := state.max_tokens) and len(text.encode()) > limit:
            text = self._template.tokenizer.without_markers(text)
            if (length := len(self._encode(text, "state"))) > limit:
                problem = f"has {length} tokens and this model's prompt template takes {limit}"
                remedy = "shorten it, since nothing is ever cut"
                raise invalid("state", f"{problem}; {remedy}", prompt_tokens=length, limit=limit)

    def _check_length(self, text: str, place: str) -> None:
        plain = self._template.tokenizer.without_markers(text)
        refuse_if_far_too_long(self._chat, plain, self._context_tokens, place)

    def _encode_group(
        self, texts: list[str], shared: int, variants: list[Variant]
    ) -> tuple[list[int], list[list[int]]]:
        self._check_length(texts[0][:shared], "state")
        for variant, text in zip(variants, texts, strict=True):
            self._check_length(text[shared:], variant.place)
        try:
            return self._template.tokenizer.encode_group(texts, shared)
        except ValueError as error:
            raise invalid("state", f"cannot be sent to this model: {error}") from error

    def _variants(self, place: str, question: Question, count: int) -> Iterator[Variant]:
        respelled, question = is_respelled(question, count), trimmed(question)
        spec, kind = self._template.spec, str(question.__struct_config__.tag)
        if kind not in self.question_types:
            types = ", ".join(self.question_types)
            raise _unsupported(f"{place}: this model answers only these types: {types}")
        criteria: Any = question.criteria
        if isinstance(question, Noul):
            criteria = criteria or {}
            given = {side: text for side, text in criteria.items() if text is not None}
            options = [(side, (spec.noul_text | given).get(side)) for side in ("true", "false")]
            orders = [[0, 1] if spec.noul[0] == "true" else [1, 0]]
        elif isinstance(question, Choice):
            options = list(criteria.items())
            # Only a choice is reordered: a template may state the order of sides or levels.
            orders = arrangements(question, count)
        else:
            options = [(str(index), level) for index, level in enumerate(criteria)]
            orders = [list(range(len(options)))]
        labels = self._template.labels.for_question(kind, len(options))
        if len(labels) < len(options):
            limit = self.max_options(kind)
            problem = f"this model has labels for {limit} options; send at most that many"
            raise invalid(f"{place}.criteria", problem, limit=limit)
        fields = {"type": kind, **structs.asdict(question)}
        fields["given"] = sorted(name for name, value in fields.items() if value is not None)
        temperature = spec.temperature_for(kind, len(options))
        for order in orders:
            shown = [options[option] for option in order]
            variables = {
                "question": fields | {"criteria": dict(shown) if kind == "choice" else criteria},
                "options": [
                    {"label": labels[index].text, "key": key, "description": text, "index": index}
                    for index, (key, text) in enumerate(shown)
                ],
            }
            positions = sorted(range(len(order)), key=order.__getitem__)
            yield Variant(
                place, variables, [labels[at] for at in positions], temperature, respelled
            )

    def _template_failed(self, place: str, error: TemplateError) -> SystemOneError:
        return invalid(
            place, f"this model's prompt template {self._template.printable(str(error))}"
        )


def _unsupported(message: str) -> SystemOneError:
    return SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)
