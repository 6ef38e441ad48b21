import json

import pytest

from systemone.config.catalog import LimitOverrides
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.prompts.builder import render
from systemone.protocol.errors import SystemOneError
from systemone.tasks.registry import check_limits, decode

LIMITS = limits_for(LimitOverrides(), Settings())
NOUL = {"q": {"type": "noul"}}


def inline(*references):
    return {ref: {"format": "png", "data_base64": f"file{i}"} for i, ref in enumerate(references)}


def decoded(parts=None, refuse=True, **body):
    body = body if "fields" in body else {"state": "", "questions": NOUL, **body}
    return decode(json.dumps(body).encode(), LIMITS, parts=parts, refuse_unknown_keys=refuse)


def test_assets_follow_the_images_and_are_named_wherever_they_occur():
    request = decoded(
        images=["first"],
        assets=inline("<a>", "<b>"),
        state={"<a>": ["see <b> and <b>", 2, None]},
        questions={
            "<a>": {"type": "noul", "instructions": "<a>?", "criteria": {"true": {"like": "<b>"}}},
            "c": {"type": "choice", "criteria": {"left": "<a>", "none": None}},
            "s": {"type": "score", "instructions": ["<b>"], "criteria": ["<a>", None]},
        },
    ).request
    assert (request.images, request.assets) == (["first", "file0", "file1"], None)
    assert request.state == {"image 2": ["see image 3 and image 3", 2, None]}
    noul, choice, score = (request.questions[name] for name in ("<a>", "c", "s"))
    assert (noul.instructions, noul.criteria) == ("image 2?", {"true": {"like": "image 3"}})
    assert choice.criteria == {"left": "image 2", "none": None}
    assert (score.instructions, score.criteria) == (["image 3"], ["image 2", None])


def test_an_option_that_is_a_reference_keeps_its_name():
    question = {"type": "choice", "criteria": {"<a>": None, "<b>": "the new one"}}
    request = decoded(assets=inline("<a>", "<b>"), questions={"q": question}).request
    assert request.questions["q"].criteria == {"<a>": "image 1", "<b>": ["image 2", "the new one"]}


@pytest.mark.parametrize(
    ("references", "state", "shown"),
    [
        (["photo", "photo2"], "photo2, photo", "image 2, image 1"),
        (["image 2", "image 1"], "image 1, image 2", "image 2, image 1"),
        (["left", "1"], "left, 1", "image 1, image 2"),
        ([r"(.*\1", "東京"], r"(.*\1 東京", "image 1 image 2"),
        (["true"], "unrelated", "unrelated"),
    ],
)
def test_a_reference_is_any_string(references, state, shown):
    questions = {"q": {"type": "noul", "criteria": {"true": "yes"}}}
    request = decoded(assets=inline(*references), state=state, questions=questions).request
    assert request.state == shown
    assert request.questions["q"].criteria == {"true": "yes"}


def test_numbers_stay_as_written():
    body = b'{"state": ["<a>", 1.10], "questions": {"q": {"type": "noul"}}, "assets": %b}'
    request = decode(body % json.dumps(inline("<a>")).encode(), LIMITS).request
    assert render(request.state) == '["image 1", 1.10]'


def test_every_form_of_one_request_decodes_alike():
    plain = decoded(state="image 1", images=["YWJj"]).request
    assert decoded(state="<a>", assets={"<a>": {"data_base64": "YWJj"}}).request == plain
    both = {"type": "image", "part": "p", "data_base64": "ignored"}
    assert decoded({"p": b"abc"}, state="<b>", assets={"<b>": both}).request == plain
    assert decoded(assets={}).request == decoded().request


@pytest.mark.parametrize("state", [{"state": "<a>"}, {}])
def test_fields_take_assets_too(state):
    fields = {"total": {"type": "number", "instructions": "The total on <a>"}}
    request = decoded(fields=fields, assets=inline("<a>"), **state).request
    assert (request.images, request.state) == (["file0"], "image 1" if state else None)
    assert request.fields["total"].instructions == "The total on image 1"


def test_an_inline_asset_is_not_counted_as_text():
    assert decoded(assets={"<a>": {"data_base64": "A" * 2_000_000}}).text_bytes < 200


def test_text_that_grows_past_its_limit_is_refused():
    with pytest.raises(SystemOneError, match="its size without images"):
        check_limits(decoded(assets=inline("a"), state="a" * 200_000), LIMITS)


def test_assets_and_images_share_a_limit():
    with pytest.raises(SystemOneError, match="has 5 images; send at most 4"):
        check_limits(decoded(images=["a", "b", "c"], assets=inline("<a>", "<b>")), LIMITS)


@pytest.mark.parametrize(
    ("assets", "message"),
    [
        (inline(*"abcde"), "assets: has 5 images; send at most 4"),
        (inline(" "), "assets: a reference is blank"),
        ({"a": {"format": "png"}}, "assets.a: has no image"),
        ({"a": "YWJj"}, "assets.a: expected `object`, got `str`; give an object with `part`"),
        ({"a": {"type": "audio", "part": "p"}}, "assets.a.type: invalid enum value 'audio'"),
        ({"a": {"base64": "YWJj"}}, "assets.a.base64: is an unknown key; did you mean `data_"),
        ({"a": {"part": "p"}}, "assets.a.part: `p` is not a part of the body"),
        (["a"], "assets: expected `object | null`, got `array`"),
        (inline("<a>"), "assets: a reference and its image's name are keys of one object"),
    ],
)
def test_a_bad_asset_is_refused_by_name(assets, message):
    with pytest.raises(SystemOneError) as raised:
        decoded(assets=assets, state={"<a>": 1, "image 1": 2})
    assert raised.value.status == 400
    assert raised.value.message.startswith(message)


def test_an_unknown_key_can_be_ignored():
    assets = {"<a>": {"data_base64": "YWJj", "alt": "A cat"}}
    assert decoded(assets=assets, refuse=False).request.images == ["YWJj"]
