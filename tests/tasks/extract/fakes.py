"""An engine that writes under real grammars, from logits that a test makes up."""

import re
import zlib

import numpy as np

from systemone.engines.guided import GuidedDecoder
from tests.fakes import FakeEngine


def noise(seed, spread=3.0):
    """Logits that depend on nothing but the seed and the text so far."""

    def logits(prompt, written, pieces):
        random = np.random.default_rng([seed, zlib.crc32(prompt.encode() + written)])
        return random.normal(0, spread, len(pieces))

    return logits


def _open_value(prompt):
    """The last key of the reply that the prompt begins, and what follows it."""
    return re.fullmatch(r'.*[{ ]"([\w.-]+)": (.*)', prompt, re.DOTALL).groups()


def replying(**replies):
    """A model that wants each named field to be this JSON, as far as the grammar lets it."""

    def logits(prompt, written, pieces):
        name, begun = _open_value(prompt)
        wanted, done = (replies[name] + "}").encode(), begun.encode() + written
        rest = wanted[len(done) :] if wanted.startswith(done) else b'"]}'
        return np.array([20.0 * (len(piece) == 1 and rest.startswith(piece)) for piece in pieces])

    return logits


def by_prompt(reply):
    """A model that wants a value to be the JSON that `reply(name, prompt)` gives."""

    def logits(prompt, written, pieces):
        name, _ = _open_value(prompt)
        return replying(**{name: reply(name, prompt)})(prompt, written, pieces)

    return logits


class WritingEngine(FakeEngine):
    """Tests steer what it writes through `logits`."""

    def __init__(self, chat, **options):
        super().__init__(chat, **options)
        self.logits = noise(0)
        vocabulary = chat.vocabulary
        self._pieces = [vocabulary.decode_bytes([token]) for token in range(vocabulary.vocab_size)]

    async def generate(self, prefix, requests, context):
        self.calls.append(
            {
                "generate": len(requests),
                "priority": context.priority,
                "cache_salt": context.cache_salt,
            }
        )
        await self._work()
        return [self._write(prefix, request) for request in requests]

    def _write(self, prefix, request):
        self.prompts.append(prompt := self.chat.decode(prefix.tokens + request.suffix))
        decoder, written = GuidedDecoder(request, self.chat.vocabulary), b""
        while not decoder.done:
            written += self._pieces[decoder.step(self.logits(prompt, written, self._pieces))]
        return decoder.result()
