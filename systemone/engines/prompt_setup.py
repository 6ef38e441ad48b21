"""Assembles a checkpoint's input side: its chat template, prompt template and image scaling."""

from functools import partial
from typing import Any

from msgspec import structs

from systemone.config.catalog import Entry
from systemone.config.settings import BackendSettings
from systemone.engines.checkpoint_format import CheckpointFormat
from systemone.engines.image_scaling import RESIZE_FIRST, resize_as_processor
from systemone.prompts.chat import Chat
from systemone.prompts.templates.template import PromptTemplate
from systemone.prompts.templates.turns import check_chat_template
from systemone.protocol.errors import SetupError

# For extraction on a base model, whose decisions have a `prompt` template without turns.
NO_TURNS = (
    "{% for message in messages %}"
    "{{ message.content if message.content is string else message.content | join('', 'text') }}\n"
    "{% endfor %}"
)


def create_chat(entry: Entry, found: CheckpointFormat, tokenizer: Any, processor: Any) -> Chat:
    prompt_format = entry.prompt
    shipped = [getattr(source, "chat_template", None) for source in (processor, tokenizer)]
    if not prompt_format.chat_template:
        defaults = {it.get("default") if isinstance(it, dict) else it for it in shipped}
        for source in filter(None, defaults):
            check_chat_template(source)
        if not any(shipped) and found.spec and not found.spec.messages:
            prompt_format = structs.replace(prompt_format, chat_template=NO_TURNS)
    chat = Chat(tokenizer, prompt_format, processor)
    if found.spec is not None:
        vision = processor is not None and "image" in (entry.inputs or ["image"])
        try:
            chat.template = PromptTemplate(found.spec, chat, vision=vision)
        except SetupError as error:
            remedy = "correct it, or give the catalog entry a `prompt` of your own"
            raise SetupError(f"{found.source}: {error}; {remedy}") from error
        if "image" in (entry.inputs or ()) and not chat.template.takes_images:
            raise SetupError(f"{found.source}: never shows `images`; remove `image` from `inputs`")
    return chat


def exact_image_scaling(entry: Entry, backend: BackendSettings, processor: Any) -> Any:
    """A function that shrinks an image without changing the model's input, if there is one."""
    own_options = "mm_processor_kwargs" in entry.engine_args | backend.engine_args
    if type(processor.image_processor).__name__ not in RESIZE_FIRST or own_options:
        return None
    return partial(resize_as_processor, processor.image_processor, entry.image_options)
