import pytest

from systemone.config.catalog import PromptFormat, load_catalog
from systemone.engines.checkpoint import open_checkpoint
from systemone.prompts.chat import Chat
from systemone.protocol.errors import SetupError
from tests.fakes import ByteTokenizer

TURN = "<|im_start|>{{ messages[-1].content }}<|im_end|><|im_start|>"


def prompt(chat, text="Hi"):
    frame = chat.frame()
    return frame.head + chat.encode([frame.opening + text + frame.closing])[0] + frame.tail


def shown(template, **options):
    chat = Chat(ByteTokenizer(template, **options), PromptFormat())
    return chat.decode(prompt(chat))


def test_thinking_is_switched_off():
    template = TURN + "{% if enable_thinking is not false %}Let me think.{% endif %}"
    assert shown(template).endswith("<|im_start|>Answer:")


def test_a_thinking_block_that_cannot_be_switched_off_is_closed():
    assert shown(TURN + "<think>\n{{ '' }}").endswith("<think>\n\n</think>\n\nAnswer:")


@pytest.mark.parametrize(
    ("template", "adds_bos", "count"),
    [("{{ bos_token }}", True, 1), ("{{ bos_token }}", False, 1), ("", True, 1), ("", False, 0)],
)
def test_there_is_one_bos_where_the_model_has_one(template, adds_bos, count):
    assert shown(template + TURN, adds_bos=adds_bos).count("<s>") == count


@pytest.mark.parametrize(("reply", "pair"), [("Answer:", [" AA"]), ("", None)])
def test_labels_are_the_tokens_that_fit_where_the_answer_goes(reply, pair):
    chat = Chat(ByteTokenizer(), PromptFormat(reply=reply))
    spelled = {label.text: [chat.decode([t]) for t in label.tokens] for label in chat.labels}
    assert spelled["A"] == [" A", "A"]
    assert spelled.get("AA") == pair


def test_a_model_without_a_template_is_told_the_remedy():
    with pytest.raises(SetupError, match=r"prompt\.chat_template"):
        Chat(ByteTokenizer(None), PromptFormat())
    assert Chat(ByteTokenizer(None), PromptFormat(chat_template=TURN)).labels


@pytest.mark.real
def test_a_prompt_has_the_tokens_that_transformers_gives_it():
    from transformers import AutoTokenizer

    checkpoint = open_checkpoint(load_catalog().find("smollm2-135m"))
    tokenizer, chat = AutoTokenizer.from_pretrained(checkpoint.folder), checkpoint.chat
    whole = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Zoë 東京"}], tokenize=False, add_generation_prompt=True
    )
    assert prompt(chat, "Zoë 東京") == tokenizer.encode(whole + "Answer:")
    assert not set(chat.encode(["<|im_end|><|im_start|>"])[0]) & set(tokenizer.all_special_ids)
