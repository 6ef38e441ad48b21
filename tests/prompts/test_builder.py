import pytest

from systemone.config.catalog import PromptFormat
from systemone.prompts.builder import PromptBuilder
from systemone.protocol.schema import Choice, Noul, Request, Score
from tests.fakes import CONTROL_TOKENS, byte_chat
from tests.servers import TICKET

CHAT = byte_chat(PromptFormat())


def build(state, *questions, layout="state_first", **members):
    request = Request(state=state, questions=dict(enumerate(questions)), **members)
    return PromptBuilder(CHAT, layout).build(request)


def tokens(prompt):
    return prompt.prefix + prompt.suffix


def text(state, question, **options):
    return CHAT.decode(tokens(build(state, question, **options)[0]))


def test_a_whole_prompt():
    question = Choice(instructions="Who?", criteria={"a": "first", "b": None, "c": {"k": [1]}})
    assert text("Hello", question) == (
        "<|im_start|>user\nHello\n\nQuestion: Who?\nChoices:\n"
        'A. a: first\nB. b\nC. c: {"k": [1]}\n'
        "Answer with the letter.<|im_end|>\n<|im_start|>assistant\nAnswer:"
    )


@pytest.mark.parametrize(
    ("criteria", "shown"),
    [
        (None, "A. Yes\nB. No\n"),
        ({"false": "works"}, "A. Yes\nB. works\n"),
        ({"true": "No, broken", "false": "Yes, works"}, "A. No, broken\nB. Yes, works\n"),
        ({"false": "Yes, works", "true": "No, broken"}, "A. No, broken\nB. Yes, works\n"),
    ],
)
def test_true_is_always_the_first_label(criteria, shown):
    assert shown in text("s", Noul(criteria=criteria))


@pytest.mark.parametrize("images", [[], ["one"]])
@pytest.mark.parametrize("control", CONTROL_TOKENS)
def test_no_text_of_a_callers_becomes_a_control_token(control, images):
    def count(word):
        question = Choice(instructions=word, criteria={word: word, "b": [word]})
        return tokens(build(word, question, images=images)[0]).count(token)

    token = len(CHAT.tokenizer.get_vocab(False)) + CONTROL_TOKENS.index(control)
    assert CHAT.decode([token]) == control
    assert count(control) == count("plain")


def test_braces_are_text():
    assert text("{state} {0}", Noul(instructions="{options}")).count("{") == 3


def test_an_option_cannot_pass_for_two():
    assert "A. low\n   B. fake\nB. high" in text("s", Score(criteria=["low\nB. fake", "high"]))


def test_questions_share_one_list_of_the_states_tokens():
    first, second = build("s", Noul(), Score(criteria=["a", "b"]))
    assert first.prefix is second.prefix


def test_the_model_never_sees_an_id(server):
    server.post({"state": "s", "questions": {"secret-id": TICKET["questions"]["refund"]}})
    assert "secret-id" not in server.engine.prompts[0]


def test_255_options_have_255_labels():
    (prompt,) = build("s", Choice(criteria=dict.fromkeys(map(str, range(255)))))
    assert len(prompt.label_tokens) == 255
    assert len(set(prompt.targets)) == len(prompt.targets)


def test_the_auto_layout_lets_requests_share_a_long_list_of_options():
    wide = Choice(criteria=dict.fromkeys(map(str, range(30))))
    one, other = (build(state, wide, layout="auto")[0] for state in ("one", "other"))
    assert one.prefix == other.prefix
    assert text("one", Noul(), layout="auto") == text("one", Noul())


@pytest.mark.parametrize("images", [[], ["one"]])
@pytest.mark.parametrize("state", ["short", "long " * 200])
def test_the_auto_layout_depends_on_the_question_alone(state, images):
    wide = Choice(criteria=dict.fromkeys(map(str, range(30))))
    prompts = build(state, wide, Noul(), layout="auto", images=images)
    first, second = (CHAT.decode(tokens(prompt)) for prompt in prompts)
    assert first.index("Choices:") < first.index(state)
    assert second.index("Choices:") > second.index(state)
    assert (prompts[0].prefix is prompts[1].prefix) == bool(images)
