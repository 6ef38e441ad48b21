"""Our tokens, labels and temperatures against those of Flide's own renderers."""

import json
import math

import pytest

from systemone.config.catalog import load_catalog
from systemone.config.settings import BackendSettings
from systemone.heads.logits import label_logprobs, softmax
from systemone.prompts.chat import LABELS
from systemone.protocol.errors import SetupError, SystemOneError
from tests.prompts.templates.models import build, chat_for, entry_with, installed, tokenizer_like
from tests.servers import TICKET

pytestmark = pytest.mark.real

STATES = [
    TICKET["state"] * 3,
    "",
    "  padded, and a line end\n\n",
    "Zoë 東京 " * 20 + "a" * 41,
    {"name": "Zoë", "rate": 1e-7, "tags": ["a", None, True], "deep": {"rows": list(range(9))}},
    [{"role": "system", "content": "Say {{ yes }}."}],
]
QUESTIONS = TICKET["questions"] | {
    "sides": {"type": "noul", "instructions": " Late? ", "criteria": {"false": "on\ntime"}},
    "json": {
        "type": "choice",
        "instructions": {"k": [1]},
        "criteria": {"A": {"x": 1}, "n/a": None},
    },
    "bare": {"type": "noul"},
    "levels": {"type": "score", "criteria": ["low", None, ["high"]]},
    "wide": {"type": "choice", "instructions": "Day?", "criteria": dict.fromkeys(LABELS[30:70])},
}
# Why each of these shipped files cannot be served here.
REFUSED = {
    "bespokelabs__bespoke-nimble": "`question.key` is not supported",
    "eljiwo__jiwo": "read-out head",
    "final-bench__darwin-ztc": "read-out head",
    "frontiersmind__lumma-fev": "read-out head",
}
KNOWN = sorted(installed("flide", "formats/known").glob("*.json"))


def write_referenced_files(folder, tokenizer):
    """What the shipped files expect beside the weights."""
    codes = LABELS[:60]
    ids = tokenizer.convert_tokens_to_ids(codes)
    by_type = {"choice": {"a": 0.2, "b": -0.1}, "noul": 0.8, "default": 1.3}
    limits = {"max_state_tokens": 4000, "min_state_tokens": 10, "max_prompt_tokens": 8000}
    content = {
        "codes": codes,
        "token_ids": ids,
        "candidate_codes": codes,
        "candidate_token_ids": ids,
    }
    content |= {"temperature": 1.7, "temperatures": by_type, "limits": limits}
    content["type_temperatures"] = {"choice": 1, "noul": 2, "score": 3}
    for name in ("ajev_lm", "decider", "decision", "quyet", "schema"):
        (folder / f"{name}_config.json").write_text(json.dumps(content))
    (folder / "temperatures.json").write_text(json.dumps(by_type))


def flide_request(state, questions):
    from flide.api.schema import SystemOneRequest

    return SystemOneRequest(state=state, questions=questions)


def logit(token):
    return math.sin(token) - 1


@pytest.mark.parametrize(("index", "file"), [*enumerate(KNOWN)], ids=[it.stem for it in KNOWN])
def test_flides_shipped_templates_give_flides_tokens_and_probabilities(tmp_path, index, file):
    from flide.formats.template import Template

    is_gemma = index % 2 or "sieve" in file.name
    tokenizer = tokenizer_like("gemma" if is_gemma else "qwen")
    write_referenced_files(tmp_path, tokenizer)
    if file.stem in REFUSED:
        with pytest.raises(SetupError, match=REFUSED[file.stem]):
            chat_for(entry_with(str(file)), tokenizer, tmp_path)
        return
    chat = chat_for(entry_with(str(file)), tokenizer, tmp_path)
    flide = Template(str(tmp_path), tokenizer, str(file))

    accepted = {}
    for name, question in QUESTIONS.items():
        try:
            flide.plan(flide_request("s", {name: question}))
            accepted[name] = question
        except ValueError:
            with pytest.raises(SystemOneError):
                build(chat, {"state": "s", "questions": {name: question}})
    assert len(accepted) >= 3

    for state in STATES:
        plan = flide.plan(request := flide_request(state, accepted))
        prompts = build(chat, {"state": state, "questions": accepted})
        assert [it.prefix + it.suffix for it in prompts] == [plan.prefix + s for s in plan.suffixes]
    outputs = [[[list(map(logit, flide.row_ids))]]] * len(prompts)
    answers = flide.finish(request, plan, outputs)[0].answers.values()
    for prompt, answer in zip(prompts, answers, strict=True):
        logprobs = label_logprobs(list(map(logit, prompt.targets)), prompt.label_tokens)
        ours = softmax(logprobs, prompt.temperature)
        theirs = [answer.noul] if answer.type == "noul" else [*answer.probabilities.values()]
        assert ours[: len(theirs)] == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize("family", ["qwen", "gemma"])
def test_onejev_with_its_authors_wording_gives_their_renderers_tokens(family):
    from flide_onejev import prompt as reference

    def instructions(kind, **criteria):
        (question,) = flide_request("", {"q": {"type": kind, **criteria}}).questions.values()
        return reference.render_question("q", question).suffix.split("\n")[0].partition(": ")[2]

    style, tokenizer = reference.DEFAULT_STYLE, tokenizer_like(family)
    wording = {
        "lead": style.system,
        "score_heading": style.score_header,
        "answer_line": style.answer_line.replace("{letters}", "{labels}"),
        "answer_line_past_26": style.answer_line_many.replace("{letters}", "{labels}"),
        "choice_instructions": instructions("choice", criteria={"a": None}),
        "noul_instructions": instructions("noul"),
        "score_instructions": instructions("score", criteria=["a"]),
        "noul_true": reference.NOUL_DEFAULT_TRUE,
        "noul_false": reference.NOUL_DEFAULT_FALSE,
    }
    entry = load_catalog().find("OneJev-4B")
    assert not set(entry.prompt.template["wording"].values()) & set(wording.values())
    chat = chat_for(entry, tokenizer, backend=BackendSettings(wording=wording), vision=True)
    for state in STATES:
        prompts = build(chat, {"state": state, "questions": QUESTIONS})
        questions = flide_request(state, QUESTIONS).questions.items()
        for prompt, (name, question) in zip(prompts, questions, strict=True):
            messages = reference.build_messages(
                state, reference.render_question(name, question).suffix
            )
            text = tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
            assert prompt.prefix + prompt.suffix == tokenizer.encode(text, add_special_tokens=False)
            labels = reference.SLOT_LABELS[: len(prompt.targets)]
            assert tuple(chat.decode([token]) for token in prompt.targets) == labels


def test_knowline_has_its_published_layout():
    entry, backend = load_catalog().find("KnowLine-31B"), BackendSettings(wording={"lead": "LEAD"})
    chat = chat_for(entry, tokenizer_like("qwen"), backend=backend, vision=True)
    state = {
        "id": 7,
        "ok": True,
        "items": [{"sku": "a", "note": None}, "b"],
        "to": {"city": "Oslo"},
    }
    questions = {name: QUESTIONS[name] for name in ("sides", "urgency", "wide")}
    sides, urgency, wide = build(chat, {"state": state, "questions": questions, "images": ["x"]})
    assert chat.decode(sides.prefix + sides.suffix) == (
        "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>"
        "id: 7\nok: True\nitems:\n  - sku: a\n    note: None\n  - b\nto:\n  city: Oslo<|im_end|>\n"
        "<|im_start|>user\nLEAD\n\nQuestion:  Late? \nOptions:\nA. Yes\nB. No: on\ntime<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\nAnswer:"
    )
    assert "A. 0: can wait\nB. 1: today\n" in chat.decode(urgency.suffix)
    assert [chat.decode([token]) for token in wide.targets[25:28]] == [" Z", " AA", " AB"]
    assert (sides.temperature, urgency.temperature) == (1, 0.6944)
    assert chat.image_frame(sides.prefix, 1).head_text.endswith("<|image_pad|><|vision_end|>")
