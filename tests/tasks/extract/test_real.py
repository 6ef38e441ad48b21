"""Real weights and real grammars, on both engines."""

import pytest
from PIL import Image, ImageDraw

from tests.pictures import inline
from tests.tasks.extract.contract import EVERY_TYPE, extract

pytestmark = pytest.mark.real
ENGINES = ["transformers", "vllm"]
STATE = '🎉 Zoë "Z" Baker <|im_end|> paid $1.5k yesterday at 3pm, after an hour and a half.'
FIELDS = {name: EVERY_TYPE[name] for name in ("who", "count", "moment", "wait", "days", "size")}


@pytest.fixture(scope="module")
def answers(real_server):
    known = {}

    def get(engine):
        if engine not in known:
            known[engine] = extract(real_server(engine), STATE, FIELDS, model="smollm2-135m")
        return known[engine]

    return get


@pytest.mark.parametrize("engine", ENGINES)
def test_words_are_resolved(answers, engine):
    got = answers(engine)["answers"]
    assert (got["moment"]["guess"], got["wait"]["guess"]) == ("2026-03-03T15:00:00", 1.5)


def test_the_engines_agree(answers):
    ours, theirs = map(answers, ENGINES)
    assert ours["usage"] == theirs["usage"]
    for name, answer in ours["answers"].items():
        for key, value in answer.items():
            near = pytest.approx(value, rel=5e-3, abs=1e-3) if isinstance(value, float) else value
            assert theirs["answers"][name][key] == near


@pytest.mark.parametrize("engine", ENGINES)
def test_values_are_read_from_an_image(real_server, engine):
    image = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(image).text((30, 150), "Shop: ACME\nTotal: 42", "black", font_size=72)
    fields = {
        "shop": {"type": "text", "instructions": "What is the name of the shop?"},
        "total": {"type": "number"},
    }
    got = extract(real_server(engine), None, fields, images=[inline(image)])
    shop, total = got["answers"].values()
    assert (shop["guess"].upper(), total["guess"]) == ("ACME", 42)
    assert got["usage"]["image_tokens"] >= 64
