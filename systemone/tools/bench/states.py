"""Synthetic text and pictures that no cache has seen, at microseconds apiece."""

import base64
import io
import itertools
import random

# Each is one token after a space in common tokenizers. The short words are drawn more often,
# which brings the text to the characters per token of English prose.
_SHORT = "the a to of and in is it for on my we that this with was not but have you"
_LONG = """
account address after again agent already amount answer app arrived asked available balance bank
because before billing box broken business button call card change charge check city click code
company contact contract copy cost credit customer data date day delay delivery details device
different discount document down early email error every expected extra failed family fee file
first fix form found friend help home hours house information invoice issue item last late later
letter limit line link list long lost manager message minutes missing money month morning moved
name need network never new next night note nothing number office old only open order other package
page paid paper password payment people phone picture plan please policy price problem product
question ready reason received record refund release reply report request return review right same
screen second security send sent server service settings shipping should since slow small soon
started status still store support system team thanks three ticket time today told total transfer
tried twice under until update user version waiting want website week where while window without
work wrong year yesterday
"""
_FIRST = "The I We It This My Please When After Our They But If Then"
_LONG_WORDS = _LONG.split()
_FIRST_WORDS = _FIRST.split()
_WORDS = _SHORT.split() * 9 + _LONG_WORDS

# Six words make 10^13 prefixes, so two requests all but never share one.
PREFIX_WORDS = 6
_POOL_TOKENS = 50_000

_PICTURE_SIZE = (640, 480)
_QUANTISATION_MARKER = b"\xff\xdb"
_VARIED_STEPS = 20


def unique_prefix() -> bytes:
    """A few words that differ on every call, in this process and the next."""
    return " ".join(random.choices(_LONG_WORDS, k=PREFIX_WORDS)).encode()


class Texts:
    """Texts of a set length: a unique prefix, then a random stretch of prose made in advance.

    A prefix cache matches from the first token on, so the prefix makes the whole text a miss.
    """

    def __init__(self, tokens: int) -> None:
        self._stretch = max(0, tokens - PREFIX_WORDS)
        pool = _prose(self._stretch + _POOL_TOKENS)
        self._pool = "".join(pool).encode()
        self._offsets = [0, *itertools.accumulate(map(len, pool))]

    def fresh(self) -> bytes:
        """ASCII that needs no escaping in a JSON string."""
        first = random.randrange(_POOL_TOKENS)
        start, end = self._offsets[first], self._offsets[first + self._stretch]
        return unique_prefix() + self._pool[start:end]


def _prose(tokens: int) -> list[str]:
    """At least this many tokens, in sentences."""
    pool: list[str] = []
    while len(pool) < tokens:
        words = [random.choice(_FIRST_WORDS), *random.choices(_WORDS, k=random.randint(6, 20))]
        pool += [f" {word}" for word in words]
        pool.append(".")
    return pool


class Images:
    """One generated JPEG whose pixels differ on every call.

    Encoding a picture would stall the load for milliseconds. Changing the file's quantisation
    steps is free, and defeats caches that hash the pixels as well as those that hash the bytes.
    """

    def __init__(self) -> None:
        from PIL import Image

        width, height = (side // 8 for side in _PICTURE_SIZE)
        blobs = Image.frombytes("RGB", (width, height), random.randbytes(width * height * 3))
        grain = Image.effect_noise(_PICTURE_SIZE, sigma=32).convert("RGB")
        picture = Image.blend(blobs.resize(_PICTURE_SIZE, Image.Resampling.BICUBIC), grain, 0.2)
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=80)
        self._jpeg = file.getvalue()
        # The steps follow the marker, a length and the table's number.
        self._first_step = self._jpeg.index(_QUANTISATION_MARKER) + 5

    def fresh(self) -> bytes:
        """A data URL."""
        jpeg = bytearray(self._jpeg)
        for step in range(self._first_step, self._first_step + _VARIED_STEPS):
            jpeg[step] += random.getrandbits(2)
        return b"data:image/jpeg;base64," + base64.b64encode(jpeg)
