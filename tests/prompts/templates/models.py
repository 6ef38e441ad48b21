"""Small tokenizers that work like Qwen3.5's and Gemma 4's, with those models' chat templates."""

import functools
from importlib.metadata import distribution
from pathlib import Path

import msgspec
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from systemone.config.catalog import Entry, PromptFormat, Source
from systemone.config.settings import BackendSettings
from systemone.engines.checkpoint_format import create_chat, find_format
from systemone.engines.synthetic import VISION_TOKENS
from systemone.prompts.chat import LABELS
from systemone.prompts.templates.builder import create_builder
from systemone.protocol.schema import Request
from tests.fakes import ByteTokenizer
from tests.servers import TICKET

# Splits words as Qwen does: a leading mark joins a word, and line ends join punctuation.
WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CONTROL = {
    "qwen": "<|im_start|> <|im_end|> <think> </think> " + " ".join(VISION_TOKENS.values()),
    "gemma": "<bos> <|turn> <turn|> <|channel> <channel|> <|think|> <|image|>",
}
CHAT_TEMPLATES = {"qwen": "qwen3_5_think.jinja", "gemma": "gemma4_v10.jinja"}
PROSE = (
    f"{TICKET['state']}\n\nQuestion: Which team?\n\nOptions:\nA. billing: refunds.\nB. no\n"
    'Answer: yes or no? yes\nState:\n{"a": [1, 2]}  東京 aaaaaaaa\n\n\n'
)


def installed(package, path):
    return Path(distribution(package).locate_file(f"{package}/{path}"))


@functools.cache
def tokenizer_like(family):
    from transformers import PreTrainedTokenizerFast

    options = {"vocab_size": 4000, "show_progress": False}
    if family == "qwen":
        tokenizer = Tokenizer(models.BPE())
        split = pre_tokenizers.Split(Regex(WORDS), "isolated")
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
        tokenizer.decoder = decoders.ByteLevel()
        options["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
    else:  # the whole text is one word, so tokens can span spaces and lines
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.decoder = decoders.Replace("▁", " ")
        options |= {"initial_alphabet": [*map(chr, range(9, 240))], "max_token_length": 6}
    labels = [*LABELS, "yes", "no"]
    texts = [PROSE, *labels * 9, *[f" {label}" for label in labels] * 3]
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(**options))
    tokenizer.add_special_tokens(CONTROL[family].split())
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        chat_template=installed("trl", f"chat_templates/{CHAT_TEMPLATES[family]}").read_text(),
        **({"bos_token": "<bos>"} if family == "gemma" else {}),
    )


def entry_with(template, **keys):
    return Entry("test", Source(folder="."), prompt=PromptFormat(template=template), **keys)


def chat_for(entry, tokenizer=None, folder=Path(__file__).parent, backend=None, vision=False):
    tokenizer = tokenizer or ByteTokenizer()
    found = find_format(entry, folder, {}, backend or BackendSettings())
    return create_chat(entry, found, tokenizer, tokenizer if vision else None)


def build(chat, request, context_tokens=20_000, **backend):
    builder = create_builder(chat, entry_with("none"), BackendSettings(**backend), context_tokens)
    return builder.build(msgspec.convert(request, Request))


def texts(chat, request, **options):
    return [chat.decode(it.prefix + it.suffix) for it in build(chat, request, **options)]
