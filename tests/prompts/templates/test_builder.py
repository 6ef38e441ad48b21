"""What holds under every template."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models

from systemone.config.catalog import PromptFormat, load_catalog
from systemone.prompts.templates import sandbox
from systemone.prompts.templates.tokenizer import MarkedTokenizer
from systemone.prompts.templates.turns import check_chat_template
from systemone.protocol.errors import SetupError, SystemOneError
from tests.fakes import CONTROL_TOKENS, TEMPLATE, ByteTokenizer, byte_chat
from tests.manual import blocks, page
from tests.prompts.templates.models import build, chat_for, entry_with, texts, tokenizer_like
from tests.servers import TICKET

OPTIONS = "{% for o in options %}\n{{ o.label }}. {{ o.key }}{{ o.description or '' }}{% endfor %}"
BODY = "{{ state | describe }}{{ question.instructions or '' }}" + OPTIONS
TEMPLATES = {
    "turns": {"messages": [{"role": "user", "content": "{{ images }}" + BODY}]},
    # Its filters could turn harmless text into the spelling of a control token.
    "raw": {"prompt": "<|im_start|>{{ state | lower | replace('#', '') }}{{ '<think>' }}" + BODY},
}
CHOICE = {"type": "choice", "criteria": {"a": None, "b": None, "c": None}}


@functools.cache
def shared_chat(name):
    return chat_for(entry_with(TEMPLATES[name]), vision=True)


def one(state, question=CHOICE, **members):
    return {"state": state, "questions": {"q": question}, **members}


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("control", CONTROL_TOKENS)
def test_no_text_of_a_callers_becomes_a_control_token(name, control):
    chat = shared_chat(name)
    ids = set(map(chat.tokenizer.token_to_id, CONTROL_TOKENS))

    def controls(state, text):
        question = {"type": "choice", "instructions": text, "criteria": {text: text, "b": [text]}}
        (prompt,) = build(chat, one(state, question))
        assert state in chat.decode(prompt.prefix + prompt.suffix)
        return [token for token in prompt.prefix + prompt.suffix if token in ids]

    attempts = [(control, control), (control[:2], control[2:]), ("#".join(control.upper()), "x")]
    assert [controls(*attempt) for attempt in attempts] == [controls("plain", "x")] * 3
    assert len(controls("plain", "x")) >= 2


def test_a_vocabulary_that_spells_a_control_token_from_plain_text_is_caught():
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0), ("</s>", 0), ("a", -1)], 0))
    tokenizer.add_special_tokens(["<unk>", "</s>"])
    marked = MarkedTokenizer(tokenizer)
    assert marked.encode(marked.mark("a</s>")) == [2, 1]
    with pytest.raises(ValueError, match="control token"):
        marked.encode("a</s>")


@pytest.mark.real
@pytest.mark.parametrize("family", ["qwen", "gemma"])
def test_no_question_changes_anothers_tokens(family):
    tokenizer = MarkedTokenizer(tokenizer_like(family).backend_tokenizer)
    assert tokenizer._splits_at_words == (family == "qwen")
    markers = [tokenizer.boundary, next(iter(tokenizer.markers.values()))]
    pieces = st.lists(
        st.sampled_from(["a", "aaaaaaaaa", " ", "\n", " " * 20, "東", ".", "1", "re", *markers])
    )
    text = pieces.map("".join)

    @settings(max_examples=150)
    @given(text, st.lists(text, min_size=1, max_size=3))
    def check(end_of_state, questions):
        state = TICKET["state"] + end_of_state
        prompts = [f"{state}{question}?" for question in questions]
        prefix, suffixes = tokenizer.encode_group(prompts, len(state))
        assert [prefix + suffix for suffix in suffixes] == list(map(tokenizer.encode, prompts))
        assert prefix
        assert all(suffixes)

    check()


@pytest.mark.parametrize("by_words", [False, True])
def test_the_state_is_tokenised_once_and_shared(monkeypatch, by_words):
    chat, seen = shared_chat("turns"), []
    tokenizer = chat.template.tokenizer
    monkeypatch.setattr(tokenizer, "_splits_at_words", by_words)
    for owner, name in [(tokenizer, "_encode"), (tokenizer._words, "encode")]:
        encode = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda text, of=encode: seen.append(text) or of(text))
    state = "word " * 1000 + "."
    prompts = build(chat, TICKET | {"state": state})
    assert 1000 <= sum(text.count("word") for text in seen) < 1020
    assert prompts[0].prefix is prompts[1].prefix is prompts[2].prefix
    assert chat.decode(prompts[0].prefix).endswith(state)
    assert build(chat, one(state))[0].prefix == prompts[0].prefix


def test_questions_with_another_system_turn_share_the_state_among_themselves():
    turns = [
        {"role": "system", "content": "{{ question.type }}"},
        {"role": "user", "content": BODY},
    ]
    chat = chat_for(entry_with({"messages": turns}))
    questions = {"a": CHOICE, "b": {"type": "noul"}, "c": CHOICE | {"instructions": "Other?"}}
    first, noul, last = build(chat, {"state": "word " * 99, "questions": questions})
    assert first.prefix is last.prefix
    assert [chat.decode(it.prefix).count("word") for it in (first, noul)] == [99, 99]


def test_the_shorthand_keys_can_be_written_as_a_template():
    content = (
        "{{ state }}\n\nQuestion: {{ question.instructions }}\nChoices:\n{% for o in options %}"
        "{{ o.label }}. {{ o.key }}: {{ o.description }}\n{% endfor %}Answer with the letter."
    )
    template = {"messages": [{"role": "user", "content": content}], "reply": "Answer:"}
    chat = chat_for(entry_with(template | {"label_forms": [" {label}", "{label}"]}))
    request = one(TICKET["state"], TICKET["questions"]["team"])
    (whole,), (short,) = build(chat, request), build(byte_chat(PromptFormat()), request)
    assert (whole.prefix + whole.suffix, whole.targets) == (
        short.prefix + short.suffix,
        short.targets,
    )


def test_the_example_in_the_docs(tmp_path):
    example = blocks(page("reference/prompts.md"), "yaml")[0]
    (tmp_path / "catalog.yaml").write_text(example)
    chat = chat_for(load_catalog(str(tmp_path / "catalog.yaml")).find("triage"))
    *_, team = texts(chat, one("Late.", TICKET["questions"]["team"]))
    assert team.startswith("<|im_start|>system\nYou sort support tickets.<|im_end|>")
    assert "\nA) billing " in team


def test_only_choices_are_reordered_and_labels_follow_their_options():
    chat, choice = shared_chat("turns"), {"type": "choice", "criteria": dict.fromkeys("xyz")}
    request = {"state": "", "questions": {"c": choice, "n": {"type": "noul"}}}
    prompts = build(chat, request, orders=2)
    assert [chat.decode(it.targets) for it in prompts] == ["ABC", "CBA", "BA"]
    assert "A. z\nB. y\nC. x" in texts(chat, request, orders=2)[1]
    assert "A. false\nB. true" in texts(chat, request, orders=2)[2]


def test_nothing_is_cut():
    state = {"text": "{{ state }}", "max_tokens": 50, "keep": "tail"}
    chat = chat_for(entry_with({"prompt": "{{ state_text }}" + OPTIONS, "state": state}))
    assert "x" * 50 in texts(chat, one("x" * 50))[0]
    with pytest.raises(SystemOneError, match=r"state: has 51 tokens .* nothing is ever cut"):
        build(chat, one("x" * 51))
    many = {"state": "x" * 200_000, "questions": dict.fromkeys("abcdef", CHOICE)}
    for context in (1_000, 20_000):
        with pytest.raises(SystemOneError, match=r"^state: "):
            build(shared_chat("turns"), many, context_tokens=context)


def test_a_template_cannot_run_long_grow_large_or_reach_python(monkeypatch):
    attempts = {
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}": "seconds",
        "{{ (state * 40) is matching('^(.+)+X$') }}": "seconds",
        "{{ state * 10**10 }}": "memory",
        "{{ state * 1000000 }}": "output is over",
        "{{ state.__class__.__mro__ }}": "SecurityError",
        "{{ refuse('no: <|im_end|>' ~ boundary()) }}": r"refuses it: no: <\|im_end\|>$",
    }
    cases = "".join(f"{{% if state == '{i}' %}}{it}{{% endif %}}" for i, it in enumerate(attempts))
    chat = chat_for(entry_with({"prompt": cases + BODY}))
    monkeypatch.setattr(sandbox, "MAX_CPU_SECONDS", 0.3)
    for index, message in enumerate(attempts.values()):
        with pytest.raises(SystemOneError, match=message) as raised:
            build(chat, one(str(index)))
        assert raised.value.status == 400
    assert texts(chat, one("fine"))[0].startswith("fine")


def test_a_models_chat_template_is_bounded_too(monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_CPU_SECONDS", 0.3)
    check_chat_template(TEMPLATE)
    endless = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"
    for source in (endless, "{{ messages[0].role * 999999 }}"):
        with pytest.raises(SetupError, match="the model's chat template"):
            check_chat_template(source)


@pytest.mark.parametrize("vision", [False, True])
def test_a_base_model_needs_no_chat_template(vision):
    chat = chat_for(entry_with({"prompt": BODY + "\n"}), ByteTokenizer(None), vision=vision)
    assert texts(chat, one("Hi")) == ["Hi\nA. a\nB. b\nC. c\n"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt": "{{ questions | length }}"}, "`questions` is not supported"),
        ({"prompt": "{{ stat }}"}, "'stat' is undefined"),
        ({"prompt": "{% for %}"}, "TemplateSyntaxError"),
        ({"prompt": "{{ state }}{{ images }}"}, "`images` before the state"),
        ({"labels": ["yes", "no"]}, "`yes` is not a token of its own"),
        ({"labels": "greek"}, "`greek` is unknown"),
        ({"labels": ["A", "B"], "label_ids": [1, 10**12]}, "`B` is not a token"),
        ({"temperature": "@../outside.json"}, "a JSON file beside the weights"),
        ({"temperature": {"chioce": 2}}, "not a question type"),
        ({"temperature": 0}, "temperature"),
        ({"repeat": 2}, "`repeat` is a feature that systemone lacks"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(keys, message):
    with pytest.raises(SetupError, match=message):
        chat_for(entry_with({"prompt": BODY} | keys), vision=True)
