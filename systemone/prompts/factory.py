"""Creates the prompt builder for a model's format and the settings."""

from systemone.config.catalog import Entry
from systemone.config.compatibility import Change
from systemone.config.settings import BackendSettings
from systemone.prompts.builder import PromptBuilder
from systemone.prompts.chat import Chat
from systemone.prompts.templates.builder import TemplateBuilder
from systemone.protocol.errors import SetupError


def create_builder(
    chat: Chat, entry: Entry, backend: BackendSettings, context_tokens: int
) -> PromptBuilder:
    layout, fixed = backend.layout or entry.prompt.layout, Change.FIXED_LAYOUT.enabled(backend)
    if chat.template is not None:
        if layout == "auto":
            raise SetupError(
                f"{entry.name}: its prompt template fixes the layout; remove `layout: auto`"
            )
        return TemplateBuilder(chat, chat.template, backend.orders, context_tokens)
    return PromptBuilder(chat, layout, backend.orders, context_tokens, fixed_layout=fixed)
