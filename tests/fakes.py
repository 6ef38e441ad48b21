"""An engine with no model behind it, for fast HTTP tests and for measuring the front end."""

import asyncio
import functools
import math
import zlib
from string import ascii_uppercase

import jinja2
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from systemone.engines.base import Capacity, EngineInfo, Prefix, ScoreResult
from systemone.prompts.chat import Chat

CONTROL_TOKENS = ["<s>", "<|im_start|>", "<|im_end|>", "<image>", "<think>", "</think>"]
TEMPLATE = """{% for message in messages %}<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}\
{{ part.text if part.type == "text" else "<image>" }}{% endfor %}{% endif %}<|im_end|>
{% endfor %}<|im_start|>assistant
{{ "" }}"""


class ByteTokenizer:
    """What `Chat` needs of a tokenizer of transformers: a token a byte, and the labels."""

    bos_token = "<s>"

    def __init__(self, chat_template=TEMPLATE, adds_bos=False):
        merges = [("Ġ", letter) for letter in ascii_uppercase]
        merges += [(f"Ġ{a}", b) for a in ascii_uppercase for b in ascii_uppercase]
        pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
        tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(CONTROL_TOKENS[:4])
        tokenizer.add_tokens(CONTROL_TOKENS[4:])
        self.backend_tokenizer = tokenizer
        self.chat_template = chat_template
        self.bos_token_id = tokenizer.token_to_id(self.bos_token)
        self._start = [self.bos_token_id] * adds_bos

    def encode(self, text):
        return self._start + self.backend_tokenizer.encode(text).ids

    def apply_chat_template(self, messages, chat_template=None, **variables):
        template = jinja2.Template(chat_template or self.chat_template)
        return template.render(messages=messages, bos_token=self.bos_token, **variables)


@functools.cache
def byte_chat(prompt_format):
    tokenizer = ByteTokenizer()
    return Chat(tokenizer, prompt_format, processor=tokenizer)


def arbitrary(prompt, labels):
    """The same prompt gives the same probabilities, and another prompt gives others."""
    weights = [1 + zlib.crc32(f"{label}{prompt}".encode()) % 97 for label in labels]
    return [math.log(weight / sum(weights)) for weight in weights]


def favouring(text):
    """A model that all but always picks the option whose line begins with `text`."""

    def logprobs(prompt, labels):
        return [-0.01 if f"\n{label[1:]}. {text}" in prompt else -12.0 for label in labels]

    return logprobs


class FakeEngine:
    """Tests steer it through `logprobs`, `paused`, `seconds` and `failure`."""

    def __init__(self, chat, *, sees_images=True, context_tokens=16_000):
        self.chat = chat
        capacity = Capacity(slots=512, running_tokens=100_000, queued_tokens=1_000_000)
        self.info = EngineInfo(
            "fake", "cpu", "float32", "fake", context_tokens, sees_images, capacity
        )
        # Takes a prompt's text and its targets' texts, such as " A" and "A".
        self.logprobs = arbitrary
        self.paused = False
        self.seconds = 0
        # Raised by `score` and by `ping`.
        self.failure = None
        self.forget()

    def forget(self):
        self.prompts, self.images, self.calls = [], [], []
        self.running = self.aborted = 0

    async def encode_images(self, tokens, images):
        self.images += images
        return Prefix(tokens, list(images))

    async def score(self, prefix, requests, context):
        self.calls.append(
            {"score": len(requests), "priority": context.priority, "cache_salt": context.cache_salt}
        )
        await self._work()
        results = []
        for request in requests:
            tokens = prefix.tokens + request.suffix
            if request.top:
                results.append(ScoreResult([math.log(0.5)], 0, 0, 0, self.chat.encode(["A"])[0]))
                continue
            self.prompts.append(prompt := self.chat.decode(tokens))
            labels = [self.chat.decode([target]) for target in request.targets]
            results.append(ScoreResult(self.logprobs(prompt, labels), len(tokens), 0, self.seconds))
        return results

    async def ping(self):
        if self.failure:
            raise self.failure

    async def close(self):
        pass

    async def _work(self):
        self.running += 1
        try:
            await asyncio.sleep(self.seconds)
            while self.paused:
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.aborted += 1
            raise
        finally:
            self.running -= 1
        if self.failure:
            raise self.failure
