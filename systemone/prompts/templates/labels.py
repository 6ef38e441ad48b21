"""The labels that a template gives its options, and the tokens at which they are read."""

import functools
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from systemone.config.settings import Count
from systemone.config.yaml_files import convert
from systemone.prompts.chat import LABELS, Label
from systemone.prompts.templates.spec import TYPES, TemplateSpec
from systemone.protocol.errors import SetupError, shorten

MAX_LABELS = 256
NAMED_SETS = {"A-Z": LABELS[:26], "A-Z+": LABELS, "pairs": LABELS[26:]}
# A label's token depends only on the end of the prompt.
CONTEXT_CHARACTERS = 128


class Tier(Struct, frozen=True, forbid_unknown_fields=True):
    """The labels of questions with up to `upto` options."""

    labels: str | list[str]
    upto: Count | None = None


class LabelTable:
    def __init__(
        self,
        spec: TemplateSpec,
        encode: Callable[[str], list[int]],
        decode: Callable[[list[int]], str],
        sample_prompt: str,
    ) -> None:
        self._spec, self._encode, self._decode = spec, encode, decode
        self._context = sample_prompt[-CONTEXT_CHARACTERS:]
        self._context_ids = encode(self._context)
        tokens_of = functools.cache(self._tokens)
        by_type = spec.labels if isinstance(spec.labels, dict) else {"default": spec.labels}
        if unknown := by_type.keys() - {"default", *TYPES}:
            raise SetupError(f"`labels.{shorten(str(min(unknown, key=str)))}` is no question type")
        # For each type, the tiers: the most options that each covers, and its labels.
        self.tiers: dict[str, list[tuple[int, list[Label]]]] = {}
        for kind in spec.types:
            given = by_type.get(kind, by_type.get("default", "A-Z+"))
            self.tiers[kind] = [
                (min(tier.upto or MAX_LABELS, spec.max_options), _labels(tier, tokens_of))
                for tier in _tiers(given)
            ]

    def limit(self, kind: str) -> int:
        return max(min(upto, len(labels)) for upto, labels in self.tiers[kind])

    def for_question(self, kind: str, options: int) -> list[Label]:
        """Fewer than `options` if there are not enough."""
        return next((labels[:options] for upto, labels in self.tiers[kind] if options <= upto), [])

    def _tokens(self, label: str) -> tuple[int, ...]:
        """Empty if the label is not one token."""
        spec = self._spec
        if spec.label_ids is not None:
            if not isinstance(spec.labels, list) or len(spec.labels) != len(spec.label_ids):
                raise SetupError("`label_ids` needs a list of `labels` of the same length")
            id = spec.label_ids[spec.labels.index(label)] if label in spec.labels else None
            return (id,) if id is not None and id < 2**31 and self._decode([id]) else ()
        if spec.label_forms:
            forms = (self._encode(form.replace("{label}", label)) for form in spec.label_forms)
            tokens = tuple(dict.fromkeys(ids[0] for ids in forms if len(ids) == 1))
            return tokens if len(label) == 1 or self._after_prompt(label) == tokens[:1] else ()
        if spec.label_tokens == "standalone":
            ids = self._encode(label)
            return tuple(ids) if len(ids) == 1 and self._decode(ids) == label else ()
        return self._after_prompt(" " * (spec.label_tokens == "after_space") + label)

    def _after_prompt(self, text: str) -> tuple[int, ...]:
        ids = self._encode(self._context + text)
        return tuple(ids[-1:]) if ids[:-1] == self._context_ids else ()


def _tiers(given: Any) -> list[Tier]:
    if not (isinstance(given, list) and given and isinstance(given[0], dict)):
        given = [{"labels": given}]
    return convert(given, list[Tier], "labels")


def _labels(tier: Tier, tokens_of: Callable[[str], tuple[int, ...]]) -> list[Label]:
    if isinstance(tier.labels, str) and tier.labels not in NAMED_SETS:
        known = ", ".join(NAMED_SETS)
        raise SetupError(
            f"the label set `{shorten(tier.labels)}` is unknown; use a list, or {known}"
        )
    labels: list[Label] = []
    taken: set[int] = set()
    for text in NAMED_SETS[tier.labels] if isinstance(tier.labels, str) else tier.labels:
        if len(labels) == MAX_LABELS:
            break
        if (tokens := tokens_of(text)) and taken.isdisjoint(tokens):
            labels.append(Label(text, tokens))
            taken.update(tokens)
        elif not isinstance(tier.labels, str) or len(text) == 1:  # a pair may be skipped
            raise SetupError(
                f"the label `{shorten(text)}` is not a token of its own where the answer goes; "
                "change `labels`, `label_tokens` or `reply`"
            )
    return labels
