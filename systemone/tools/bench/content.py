"""Synthetic questions, and text and pictures that no cache has seen, at microseconds apiece."""

import base64
import io
import itertools
import random
from collections.abc import Iterator

import msgspec


class Question(msgspec.Struct, frozen=True, omit_defaults=True):
    type: str
    instructions: str
    criteria: dict[str, str] | list[str] | None = None


class Theme(msgspec.Struct, frozen=True):
    """Wording for any number of distinct questions. Each `{}` takes a topic."""

    choice: str
    noul: str
    score: str
    levels: list[str]
    topics: list[str]
    options: list[tuple[str, str]]


_TOPICS = """
billing delivery pricing security privacy quality support warranty returns packaging discounts
payments passwords outages contracts taxes upgrades notifications documentation performance
onboarding renewals
"""
_PRODUCTS = "card account transfer refund invoice order parcel plan loan app device"
_PROBLEMS = {
    "late": "The {} is taking longer than promised",
    "fee": "Questions about a fee on the {}",
    "cancel": "Wants to cancel the {}",
    "fraud": "Does not recognise activity on the {}",
    "change": "Needs to change details of the {}",
    "blocked": "The {} was blocked or declined",
    "status": "Asks for the status of the {}",
}
_COLOURS = ["red", "green", "blue", "yellow", "black", "white", "grey", "brown"]
_MATERIALS = ["wood", "metal", "fabric", "glass", "stone", "plastic"]

SUPPORT = Theme(
    choice="Which queue should handle what the customer says about {}?",
    noul="Does the customer complain about {}?",
    score="How urgent is what the message says about {}?",
    levels=["can wait", "this week", "today", "right now"],
    topics=_TOPICS.split(),
    options=[
        (f"{product}_{problem}", description.format(product))
        for product in _PRODUCTS.split()
        for problem, description in _PROBLEMS.items()
    ],
)

PHOTO = Theme(
    choice="What fills most of the {} of the picture?",
    noul="Is there any visible damage in the {} of the picture?",
    score="How sharp is the {} of the picture?",
    levels=["blurred", "soft", "sharp"],
    topics=["centre", "foreground", "background", "top", "bottom", "left", "right"],
    options=[
        (f"{colour}_{material}", f"Something made of {colour} {material}")
        for material in _MATERIALS
        for colour in _COLOURS
    ],
)

_FIELDS = [
    ("customer", "text", "Who wrote the message?"),
    ("amount", "number", "How much was charged?"),
    ("ordered", "date", "When was the order placed?"),
    ("product", "text", "Which product is it about?"),
    ("quantity", "number", "How many items were ordered?"),
    ("waited", "duration", "How long has the customer waited?"),
    ("call_back", "time", "When does the customer want a call?"),
    ("city", "text", "Where should the parcel go?"),
]


def make_fields(count: int) -> dict[str, Question]:
    """`count` distinct fields to extract. On the wire, a plain field looks like a question."""
    fields = {}
    for index in range(count):
        cycle, position = divmod(index, len(_FIELDS))
        name, kind, instructions = _FIELDS[position]
        fields[f"{name}_{cycle + 1}" if cycle else name] = Question(kind, instructions)
    return fields


def make_questions(theme: Theme, count: int, options: int) -> dict[str, Question]:
    """`count` distinct questions: a choice with `options` options, a noul, a score, and again."""
    questions = itertools.islice(_endless_questions(theme, options), count)
    return {f"q{number}": question for number, question in enumerate(questions, start=1)}


def _endless_questions(theme: Theme, options: int) -> Iterator[Question]:
    for index in itertools.count():
        cycle, position = divmod(index, len(theme.topics))
        topic = theme.topics[position] + (f" (part {cycle + 1})" if cycle else "")
        criteria = dict(_option(theme, index + offset) for offset in range(options))
        yield Question("choice", theme.choice.format(topic), criteria)
        yield Question("noul", theme.noul.format(topic))
        yield Question("score", theme.score.format(topic), theme.levels)


def _option(theme: Theme, index: int) -> tuple[str, str]:
    cycle, position = divmod(index, len(theme.options))
    name, description = theme.options[position]
    return (f"{name}_{cycle + 1}", description) if cycle else (name, description)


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
