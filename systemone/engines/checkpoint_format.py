"""Finds a checkpoint's prompt template, and refuses a checkpoint that would answer wrongly."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from systemone.config.catalog import Entry
from systemone.config.settings import BackendSettings
from systemone.prompts.chat import Chat
from systemone.prompts.templates.spec import FORMAT_ID, TemplateSpec, parse_spec, read_json_object
from systemone.prompts.templates.template import TemplateChat
from systemone.prompts.templates.turns import check_chat_template
from systemone.protocol.errors import SetupError, shorten

log = logging.getLogger(__name__)

DECISION_CONFIG = "decision_config.json"
HEAD_FILES = ["head.pt", "head.safetensors", "readout.safetensors"]
OVERRIDE = "set `backend.allow_unsupported_checkpoint: true` to serve it anyway"
OWN_PROMPT = "give its catalog entry a `prompt` of your own"
# For extraction on a base model, whose decisions have a `prompt` template without turns.
NO_TURNS = (
    "{% for message in messages %}"
    "{{ message.content if message.content is string else message.content | join('', 'text') }}\n"
    "{% endfor %}"
)


class CheckpointFormat(Struct, frozen=True):
    # None: the entry's shorthand keys make the prompt.
    spec: TemplateSpec | None = None
    # Names the template in errors.
    source: str = ""


def find_format(
    entry: Entry, folder: Path, config: dict[str, Any], backend: BackendSettings
) -> CheckpointFormat:
    """`config` is the model's config.json."""
    shipped = folder / DECISION_CONFIG
    uses_shipped = entry.prompt.is_default and shipped.is_file()
    problems = [*_architecture_problems(folder, config)]
    template, source = entry.prompt.template, f"{entry.name}: prompt.template"
    if file := entry.prompt.template_file:
        template, source = read_json_object(Path(file)), file
    spec = parse_spec(template, folder, source) if isinstance(template, dict) else None
    if uses_shipped:
        source = str(shipped)
        try:
            spec = _shipped_spec(shipped)
        except SetupError as error:
            problems.append(f"{error} ({OWN_PROMPT})")
    if spec is not None:
        problems += _spec_problems(spec, config)
        spec = structs.replace(spec, wording=_wording(spec, entry, backend))
    elif backend.wording or entry.prompt.wording:
        log.warning("%s has no prompt template, so `wording` does not apply to it", entry.name)
    if problems and not backend.allow_unsupported_checkpoint:
        raise SetupError(f"{entry.name} would answer wrongly: {problems[0]}; {OVERRIDE}")
    if problems:
        log.warning("%s may answer wrongly: %s", entry.name, problems[0])
    return CheckpointFormat(spec, source)


def create_chat(entry: Entry, found: CheckpointFormat, tokenizer: Any, processor: Any) -> Chat:
    prompt_format = entry.prompt
    shipped = [getattr(source, "chat_template", None) for source in (processor, tokenizer)]
    if not prompt_format.chat_template:
        defaults = {it.get("default") if isinstance(it, dict) else it for it in shipped}
        for source in filter(None, defaults):
            check_chat_template(source)
        if not any(shipped) and found.spec and not found.spec.messages:
            prompt_format = structs.replace(prompt_format, chat_template=NO_TURNS)
    if found.spec is None:
        return Chat(tokenizer, prompt_format, processor)
    vision = processor is not None and "image" in (entry.inputs or ["image"])
    try:
        chat = TemplateChat(tokenizer, prompt_format, processor, found.spec, vision=vision)
    except SetupError as error:
        raise SetupError(f"{found.source}: {error}; correct it, or {OWN_PROMPT}") from error
    if "image" in (entry.inputs or ()) and not chat.template.takes_images:
        raise SetupError(f"{found.source}: never shows `images`; remove `image` from `inputs`")
    return chat


def _shipped_spec(path: Path) -> TemplateSpec:
    tree = read_json_object(path)
    if "format_id" not in tree:
        name = f"`{shorten(str(tree['format']))}`" if "format" in tree else "an unnamed format"
        raise SetupError(f"{path}: is in {name}, and systemone reads only `{FORMAT_ID}`")
    return parse_spec(tree, path.parent, str(path))


def _wording(spec: TemplateSpec, entry: Entry, backend: BackendSettings) -> dict[str, str]:
    given = entry.prompt.wording | backend.wording
    if unknown := given.keys() - spec.wording.keys():
        known = ", ".join(spec.wording) or "none"
        raise SetupError(f"{entry.name}: has no wording `{min(unknown)}`; its names are: {known}")
    return spec.wording | given


def _spec_problems(spec: TemplateSpec, config: dict[str, Any]) -> Iterator[str]:
    if spec.head != "output":
        yield own_head(spec.head)
    if not spec.softcap and (config.get("text_config") or config).get("final_logit_softcapping"):
        yield "its template has `softcap: false`, and both engines apply the model's soft cap"


def _architecture_problems(folder: Path, config: dict[str, Any]) -> Iterator[str]:
    yield from (own_head(name) for name in HEAD_FILES if (folder / name).exists())
    if (head := _optional(folder / DECISION_CONFIG).get("head", "output")) != "output":
        yield own_head(str(head))
    readout = _optional(folder / "readout.json")
    if readout.get("readout", "slot_lm") != "slot_lm":
        yield own_head("readout.json")
    for name in config.get("architectures") or ():
        if name.endswith("Classification"):
            yield f"{own_head(name)}, or reranks with a classifier that has exactly one label"

    parts = [config, config.get("text_config") or {}]
    attention = (config.get("modeling_overrides") or {}).get("attention") or {}
    bidirectional = {
        "readout.json": readout.get("attention", "causal") != "causal",
        "`modeling_overrides`": attention.get("full_attention", "causal") != "causal",
        "`is_causal`": any(part.get("is_causal") is False for part in parts),
        # Its value `vision` concerns only the tokens of an image, which is supported.
        "`use_bidirectional_attention`": any(
            part.get("use_bidirectional_attention") in (True, "all") for part in parts
        ),
    }
    for evidence in filter(bidirectional.__getitem__, bidirectional):
        yield f"it was trained with bidirectional attention ({evidence}), and systemone is causal"


def own_head(evidence: str) -> str:
    return (
        f"it answers through a read-out head of its own ({shorten(evidence)}), "
        "and systemone reads the language-model head"
    )


def _optional(path: Path) -> dict[str, Any]:
    try:
        return read_json_object(path)
    except SetupError:
        return {}
