import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from systemone.config.catalog import LimitOverrides
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.prompts.builder import render
from systemone.protocol.errors import SystemOneError
from systemone.tasks.registry import check_limits, decode

LIMITS = limits_for(LimitOverrides(), Settings())
NOUL = {"type": "noul"}


def body(question=NOUL, **members):
    return json.dumps({"state": "s", "questions": {"q": question}, **members}).encode()


def with_state(state):
    return b'{"state": %s, "questions": {"q": {"type": "noul"}}}' % state


def accept(data, **options):
    decoded = decode(data, LIMITS, **options)
    check_limits(decoded, LIMITS)
    return decoded.request


def refusal(data):
    with pytest.raises(SystemOneError) as caught:
        accept(data)
    return caught.value


def choice(options):
    return {"type": "choice", "criteria": {f"o{i}": None for i in range(options)}}


@pytest.mark.parametrize(
    ("data", "place", "remedy"),
    [
        (b"", "body", "not valid JSON"),
        (b"[]", "body", "must be a JSON object"),
        (b'{"state": "a",}', "body", "line 1"),
        (body() + b" x", "body", "not valid JSON"),
        (b'{"questions": {"q": {"type": "noul"}}}', "state", "is missing"),
        (b'{"state": "s"}', "questions", "is missing"),
        (body(state=None), "state", "a string, an object or an array"),
        (body(state=7), "state", "a string, an object or an array"),
        (body(questions={}), "questions", "1 to 1024"),
        (body(questions={f"q{i}": NOUL for i in range(1025)}), "questions", "1 to 1024"),
        (body(questions={"": NOUL}), "questions", "give every question a name"),
        (body(questions=[NOUL]), "questions", "give an object"),
        (body(stat="s"), "stat", "did you mean `state`"),
        (body("Is it?"), "questions.q", "must be an object"),
        (body({}), "questions.q.type", "is missing"),
        (body({"type": "box", "label": "cat"}), "questions.q.type", "not supported"),
        (body({"type": "boolean"}), "questions.q.type", "`noul`"),
        (body({"type": "Choice"}), "questions.q.type", "did you mean `choice`"),
        (body(NOUL | {"instruction": "a"}), "questions.q.instruction", "`instructions`"),
        (body(NOUL | {"instructions": 1}), "questions.q.instructions", "a string"),
        (body(NOUL | {"criteria": {"yes": "a"}}), "questions.q.criteria.yes", "true, false"),
        (body({"type": "choice"}), "questions.q.criteria", "is missing"),
        (body(choice(0)), "questions.q.criteria", "1 to 255"),
        (body(choice(256)), "questions.q.criteria", "at most 255"),
        (body({"type": "choice", "criteria": ["a"]}), "questions.q.criteria", "give an object"),
        (body({"type": "choice", "criteria": {"a": 1}}), "questions.q.criteria.a", "or null"),
        (body({"type": "score", "criteria": ["a"]}), "questions.q.criteria", "2 to 16"),
        (body({"type": "score", "criteria": ["a"] * 17}), "questions.q.criteria", "2 to 16"),
        (body({"type": "score", "criteria": [1, 2]}), "questions.q.criteria[0]", "a string"),
        (body(temperature=0), "temperature", "> 0"),
        (body(priority=101), "priority", "-100 to 100"),
        (body(priority=0.5), "priority", "whole number"),
        (body(model="m" * 129), "model", "128"),
        (body(images=["a"] * 5), "images", "at most 4"),
        (body(images=[{"url": "a"}]), "images[0].url", "unknown key"),
        (with_state(b'{"a": [{"b": 1, "b": 2}]}'), "state.a[0].b", "duplicate"),
        (with_state(b'{"a": 1, "\\u0061": 2}'), "state.a", "duplicate"),
        (with_state(b"[NaN]"), "state[0]", "finite"),
        (with_state(b"[-Infinity]"), "state[0]", "finite"),
        (with_state(b"[1e999]"), "state[0]", "finite"),
        (with_state(b"[%s]" % (b"9" * 5000)), "state[0]", "finite"),
        (with_state(b'"\\ud83d"'), "state", "lone surrogate"),
        (with_state(b'{"\\udc00": 1}'), "state", "lone surrogate"),
        (with_state(b'"\xff"'), "body", "not UTF-8"),
        (with_state(b"[" * 32 + b"]" * 32), "state" + "[0]" * 31, "32 levels"),
        (with_state(b"[" * 200_000 + b"]" * 200_000), "body", "32 levels"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_refusal_names_the_place_and_the_remedy(data, place, remedy):
    error = refusal(data)
    assert (error.status, error.detail["place"]) == (400, place)
    assert remedy in error.message


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + body(),
        body(state=""),
        body(images=[], model=None, keep_alive="5m", priority=-100, temperature=2),
        body(NOUL | {"instructions": None, "criteria": None}),
        body(NOUL | {"instructions": {"a": [1]}, "criteria": {"false": ["b"], "true": None}}),
        body(choice(1)),
        body(choice(255)),
        body({"type": "score", "criteria": [None, {"a": 1}]}),
        with_state(b"[" * 31 + b"]" * 31),
        with_state(b'"\\ud83d\\ude00"'),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_what_either_dialect_allows_is_accepted(data):
    assert list(accept(data).questions) == ["q"]


def test_unknown_keys_can_be_ignored():
    data = body(NOUL | {"note": 1, "criteria": {"maybe": "a"}}, trace="t")
    assert accept(data, refuse_unknown_keys=False).state == "s"


def test_json_is_shown_as_it_was_written():
    state = '{"name": "Zoë 東京", "v": 1.10, "a": [1e3, -0.0, 123456789012345678901234567890]}'
    assert render(accept(with_state(state.encode())).state) == state


def test_images_do_not_count_as_text():
    assert accept(body(images=["A" * (2 << 20)])).images
    assert refusal(body(state="a" * (1 << 20))).status == 413
    assert refusal(body(state="a" * (1 << 20), images=["A"])).status == 413


def test_values_cannot_hide_from_the_text_limit_among_the_images():
    assert refusal(body(images=[[]] * 400_000)).status == 413


def test_a_flood_of_members_beside_the_images_is_refused_without_being_built():
    data = b'{"images": [], %s}' % b",".join(b'"%x":0' % number for number in range(200_000))
    tracemalloc.start()
    try:
        assert refusal(data).status == 413
        assert tracemalloc.get_traced_memory()[1] < len(data)
    finally:
        tracemalloc.stop()


# `st.text()` would spend seconds on building its table of Unicode categories.
CODE_POINTS = st.integers(0, 0x7F) | st.integers(0x80, 0xD7FF) | st.integers(0xE000, 0x10FFFF)
TEXT = st.lists(CODE_POINTS.map(chr), max_size=8).map("".join)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
QUESTION = st.fixed_dictionaries(
    {"type": st.sampled_from(["noul", "choice", "score"]) | JSON},
    optional={"instructions": JSON, "criteria": JSON},
)


@given(st.lists(JSON, max_size=3))
def test_any_json_state_reaches_the_prompt_unchanged(state):
    assert json.loads(render(accept(body(state=state)).state)) == state


@given(QUESTION, st.dictionaries(st.sampled_from(["state", "model", "images", "priority"]), JSON))
def test_any_json_is_decoded_or_refused_with_a_place(question, members):
    assert_decoded_or_refused(body(question, **members))


@given(st.integers(0, 80), st.integers(0, 3), st.binary(max_size=3))
def test_any_damage_is_decoded_or_refused_with_a_place(start, length, inserted):
    data = body(choice(2), images=[])
    assert_decoded_or_refused(data[:start] + inserted + data[start + length :])


def assert_decoded_or_refused(data):
    try:
        outcome = accept(data)
    except SystemOneError as error:
        outcome = error
    if isinstance(outcome, SystemOneError):
        assert outcome.status == 400
        assert outcome.message.startswith(outcome.detail["place"])
    else:
        assert accept(msgspec.json.encode(outcome)).questions.keys() == outcome.questions.keys()
