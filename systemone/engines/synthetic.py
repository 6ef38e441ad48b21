"""Models with random weights, for checking and timing an engine where there are no real ones."""

from pathlib import Path
from typing import Any

from systemone.protocol.errors import SetupError

# ChatML, with Qwen's markup for an image.
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# By the key that holds the token's id in a vision model's config.
VISION_TOKENS = {
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
}
IMAGE_PIXELS = {"shortest_edge": 64 * 64, "longest_edge": 256 * 256}


def save_without_weights(folder: Path, config: dict[str, Any], tokenizer_folder: Path) -> None:
    """Saves the config, tokenizer and processor of a model of Qwen's family, for any tokenizer."""
    import transformers

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            tokenizer_folder, local_files_only=True, trust_remote_code=False
        )
    except Exception as error:
        raise SetupError(
            f"{tokenizer_folder}: has no usable tokenizer; name a folder with tokenizer.json and "
            f"tokenizer_config.json ({type(error).__name__})"
        ) from error
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>", *VISION_TOKENS.values()], True)
    tokenizer.eos_token, tokenizer.chat_template = "<|im_end|>", CHAT_TEMPLATE
    text = config.get("text_config", config) | {"eos_token_id": tokenizer.eos_token_id}
    # A whole number of vLLM's padding units.
    text["vocab_size"] = max(text["vocab_size"], -(-len(tokenizer) // 64) * 64)
    if "vision_config" in config:
        ids = {key: tokenizer.convert_tokens_to_ids(it) for key, it in VISION_TOKENS.items()}
        config = config | ids | {"text_config": text}
        _processor(tokenizer, config["vision_config"]).save_pretrained(folder)
    else:
        config = text
        tokenizer.save_pretrained(folder)
    transformers.AutoConfig.for_model(**config).save_pretrained(folder)


def save_random_weights(folder: Path) -> None:
    """Adds seeded weights to a folder that has a config."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    config = transformers.AutoConfig.from_pretrained(folder)
    kind: Any = transformers.AutoModelForCausalLM
    if hasattr(config, "vision_config"):
        kind = transformers.AutoModelForImageTextToText
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = kind.from_config(config)
    # At their usual initial values these make a model ignore all but its last few tokens, and a
    # fault in the handling of a prefix would not show.
    for name, weight in model.named_parameters():
        if name.endswith("q_norm.weight"):
            weight.data += 2  # sharper attention
        elif name.endswith("A_log"):
            weight.data.fill_(-6)  # a recurrent state that decays slowly
    model.save_pretrained(folder)


def _processor(tokenizer: Any, vision: dict[str, Any]) -> Any:
    import transformers

    options = {"patch_size": vision["patch_size"], "size": IMAGE_PIXELS}
    processor: Any = transformers.Qwen3VLProcessor
    return processor(
        image_processor=transformers.Qwen2VLImageProcessor(**options),
        video_processor=transformers.Qwen3VLVideoProcessor(**options),
        tokenizer=tokenizer,
        chat_template=CHAT_TEMPLATE,
    )
