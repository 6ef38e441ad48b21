"""Whatever the logits and whatever the state, a reply keeps to the contract."""

import datetime
import re

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from systemone.tasks.extract import grammars
from tests.pictures import drawing, inline
from tests.tasks.extract.contract import EVERY_TYPE, extract
from tests.tasks.extract.fakes import noise

AWKWARD = [
    *(
        "Zoë",
        "Zoe\u0308",
        "東京",
        "👩‍👩‍👧",
        "🇫🇷",
        "नमस्ते",
        "a a a",
        " ",
        "\r\n",
        "\t",
        "\u00a0",
        "\x00",
    ),
    *('"', "\\", "\\n", '"}', '", "', "/", "%regex", "<|im_end|>", "<think>", "<image>", "\u2028"),
    *("1.5k", "-3", "٤٢", "9e99", "next Friday", "03/05/2024", "at 9 pm", "an hour and a half"),
]
STATES = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=10).map("".join)
SEEDS = st.integers(0, 2**32)
reusing_the_server = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@settings(reusing_the_server, max_examples=25)
@given(STATES, SEEDS, st.sampled_from([0.1, 3, 1000]))
@example(" ".join(AWKWARD), 0, 3)
def test_every_value_has_its_type_and_every_span_matches(server, state, seed, spread):
    server.engine.logits = noise(seed, spread)
    extract(server, state, EVERY_TYPE)


@settings(reusing_the_server, max_examples=3)
@given(STATES, SEEDS)
def test_with_an_image_too(server, state, seed):
    server.engine.logits = noise(seed)
    extract(server, state, EVERY_TYPE, images=[inline(drawing())])


def test_the_grammar_of_dates_is_the_calendar():
    def is_real(text):
        try:
            return bool(datetime.date.fromisoformat(text))
        except ValueError:
            return False

    texts = [f"{y}-{m:02}-{d:02}" for y in (2023, 2024) for m in range(14) for d in range(33)]
    texts += [f"{year}-02-29" for year in range(1000, 10_000)]
    assert [*filter(re.compile(grammars.DATE).fullmatch, texts)] == [*filter(is_real, texts)]
