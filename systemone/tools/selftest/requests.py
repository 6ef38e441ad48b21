"""The requests that the checks send. They are the same in every run."""

import base64
import io
import random
from typing import Any

import msgspec
from PIL import Image, ImageDraw

from systemone.tools.bench.content import PHOTO, SUPPORT, Theme, make_questions

Body = dict[str, Any]

# Each is one token after a space in common tokenizers.
_COMPLAINT = "the order is late and we paid twice for a broken lamp please send money back today"
_PRAISE = "thank you all for great work this new table looks very nice so happy with it"
SHARED_STATE_TOKENS = (300, 2000)
CONCURRENT_REQUESTS = 8


def _state(seed: int, tokens: int) -> str:
    """Complaints and praise alternate, so that a real model's answers differ too."""
    words = (_PRAISE if seed % 2 else _COMPLAINT).split()
    return " ".join(random.Random(seed).choices(words, k=tokens))


def _ask(state: str, questions: int, options: int = 4, theme: Theme = SUPPORT) -> Body:
    asked = msgspec.to_builtins(make_questions(theme, questions, options))
    return {"state": state, "questions": asked}


def _many_options(seed: int, count: int) -> Body:
    """With no shortlist, so that the engine reads every label."""
    choice = {"type": "choice", "criteria": dict.fromkeys(map(str, range(count))), "shortlist": 0}
    state = f"{_state(seed, 200)}\nPick the number {7 + 34 * seed}."
    return {"state": state, "questions": {"number": choice}}


def _picture(colour: str, size: tuple[int, int]) -> str:
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse((0, 0, *size), colour)
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def parity_requests() -> dict[str, list[Body]]:
    """By check. The first two of each list ask the same questions about different states."""
    red, blue = _picture("red", (320, 240)), _picture("blue", (200, 300))
    return {
        "text": [_ask(_state(seed, tokens), 3) for seed, tokens in enumerate((200, 203, 5))],
        "many options": [_many_options(0, 60), _many_options(1, 60), _many_options(0, 255)],
        "images": [
            _ask("A photo.", 3, theme=PHOTO) | {"images": images}
            for images in ([red], [blue], [blue, red])
        ],
        "concurrent requests": [
            _ask(_state(10 + number, 150 + 9 * number), 3) for number in range(CONCURRENT_REQUESTS)
        ],
        "long states": [
            _ask(_state(20 + number, tokens), 16)
            for number, tokens in enumerate(SHARED_STATE_TOKENS)
        ],
    }


EXTRACTION: Body = {
    "state": "Please send 20 euros to Zoë Lopez by 3 May 2027.",
    "fields": {
        "payee": {"type": "text", "instructions": "Who should get the money?"},
        "amount": {"type": "number", "instructions": "How many euros?"},
        "due": {"type": "date", "instructions": "By when?"},
    },
}

_TOPICS = ["cooking", "football", "computers", "weather"]
# Model-labelled, and easy for any usable model. Each option is right equally often.
EXAMPLES = {
    "Fry the onions in butter, then add the rice and stir the pan.": "cooking",
    "The striker scored twice and her team won the football match.": "football",
    "My laptop will not start since I updated its software.": "computers",
    "Tomorrow will be cold and windy, with heavy rain.": "weather",
    "Bake the cake in a hot oven for forty minutes.": "cooking",
    "The goalkeeper saved a penalty in the cup final.": "football",
    "This computer needs more memory and a faster processor.": "computers",
    "Snow and fog are forecast for the weekend.": "weather",
}


def example_request(state: str) -> Body:
    criteria = dict.fromkeys(_TOPICS)
    topic = {"type": "choice", "instructions": "What is the text about?", "criteria": criteria}
    return {"state": state, "questions": {"topic": topic}}
