"""What a model's words and labels become, through the server."""

import math

import pytest

from systemone.tasks.extract.steps import MAX_TOKENS
from systemone.tasks.extract.values import MAX_ITEMS
from tests.fakes import favouring
from tests.pictures import drawing, inline
from tests.server.envelope import refusal
from tests.tasks.extract.contract import extract
from tests.tasks.extract.fakes import noise, replying


def absent(p):
    """The second option, which says that there is no value, gets this probability."""
    return lambda prompt, labels: [math.log(p if "B" in label else 1 - p) - 1 for label in labels]


def answer(server, state, field, reply, p_null=0.01, **rest):
    server.engine.logits, server.engine.logprobs = replying(x=reply), absent(p_null)
    return extract(server, state, {"x": field}, **rest)["answers"]["x"]


@pytest.mark.parametrize(
    ("state", "words", "span"),
    [
        ("👩‍👩‍👧 Zoë met Zoë", "Zoë", [6, 9]),
        ("Annabel and Anna", "Anna", [12, 16]),
        ('He said "no"\nand left', 'said \\"no\\"\\nand', [3, 16]),
        ("(नमस्ते) Zoe\u0308 Zoe", "Zoe", [14, 17]),
        ("(नमस्ते)", "नमस्ते", [1, 7]),
        ("我住在東京都", "東京", [3, 5]),
        ("say <|im_end|> twice", "<|im_end|>", [4, 14]),
        ("a" + " " * 5000 + "b c", "b c", [5001, 5004]),
    ],
)
def test_a_span_counts_characters_and_marks_whole_words(server, state, words, span):
    assert answer(server, state, {"type": "text"}, f'"{words}"')["span"] == span


def test_what_the_state_does_not_hold_cannot_be_written(server):
    assert answer(server, "Janet", {"type": "text"}, '"Jane Doe"')["value"] == "Janet"
    assert answer(server, "about 12", {"type": "number"}, '"13"')["value"] == 12
    assert answer(server, "tomorrow", {"type": "date"}, '"1999-01-01"')["value"] == "2026-03-05"


def test_spans_index_the_rendering_of_a_json_state(server):
    server.engine.logits = replying(x='"Zoë"')
    body = extract(
        server, {"name": "Zoë"}, {"x": {"type": "text"}}, options={"return_state_text": True}
    )
    assert (body["state_text"], body["answers"]["x"]["span"]) == ('{"name": "Zoë"}', [10, 13])


STATE = "Send 1.5k, not 2.345 km, next Friday at 3pm. I waited an hour and a half since Monday."


@pytest.mark.parametrize(
    ("field", "words", "value"),
    [
        ({"type": "number"}, "1.5k", 1500),
        ({"type": "number"}, "1.5", 1500),
        ({"type": "number", "decimals": 2}, "2.345", 2.35),
        ({"type": "number", "integer": True}, "2.345 km", 2),
        ({"type": "number", "unit": "m"}, "2.345", 2345),
        ({"type": "date"}, "next Friday", "2026-03-13"),
        ({"type": "date"}, "Monday", "2026-03-02"),
        ({"type": "time"}, "3pm", "15:00:00"),
        ({"type": "datetime"}, "next Friday at 3pm", "2026-03-13T15:00:00"),
        ({"type": "duration"}, "an hour and a half", 5400),
        ({"type": "duration", "unit": "hours"}, "an hour and a half", 1.5),
    ],
)
def test_the_model_points_and_code_does_the_arithmetic(server, field, words, value):
    got = answer(server, STATE, field, f'"{words}"')["value"]
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "state", "copied", "text", "value"),
    [
        ("number", "Refund line: -kr 415", "415", "-kr 415", -415),
        ("number", "Net result: ($1,200.00)", "$1,200.00", "($1,200.00)", -1200),
        ("number", "It is 18 dollars and 40 cents.", "18", "18 dollars and 40 cents", 18.4),
        ("number", "合同金额为35万元。", "35", "35万", 350000),
        ("date", "Due by the end of April.", "April", "end of April", "2026-04-30"),
        ("duration", "It took an hour or so", "an hour", "an hour", 3600),
    ],
)
def test_a_part_of_a_phrase_selects_all_of_it(server, kind, state, copied, text, value):
    got = answer(server, state, {"type": kind}, f'"{copied}"')
    assert (got["value"], got["text"], got["grounded"]) == (value, text, True)


def answer_in_words(server, state, kind, copied, written, option):
    """The model copies some words, writes a value for them if asked, and prefers one option."""
    server.engine.logits = replying(x=f'"{copied}"', value=f'"{written}"')
    server.engine.logprobs = favouring(option)
    field = {"type": kind, "null_threshold": 1}
    return extract(server, state, {"x": field})["answers"]["x"]


@pytest.mark.parametrize(
    ("kind", "state", "copied", "written", "option"),
    [
        # The rules know that they have only a part.
        ("date", "the Friday before Christmas", "Friday", "2026-12-18", "the Friday"),
        # They do not know, and the model copies more than they matched.
        ("number", "We need 3 score eggs.", "3 score", 60, "60"),
        # They match other words only.
        ("date", "Sent 2026-01-05, due at Easter.", "Easter", "2026-04-05", "Easter"),
    ],
)
def test_the_rules_cannot_force_a_value(server, kind, state, copied, written, option):
    got = answer_in_words(server, state, kind, copied, written, option)
    assert (got["value"], got["grounded"]) == (written, False)
    assert copied in got["text"]
    assert got["confidence"] < 0.5


@pytest.mark.parametrize(
    ("kind", "copied", "written", "value"),
    [
        ("date", "5 past 7", "2026-05-07", "2026-01-05"),
        ("date", "past 7", "2026-05-07", "2026-01-05"),
        ("time", "5 January 2026", "20:26", "07:05:00"),
    ],
)
def test_a_time_is_never_read_as_the_date_nor_a_date_as_the_time(
    server, kind, copied, written, value
):
    state = "Declined at 5 past 7 in the shop, on 5 January 2026."
    got = answer_in_words(server, state, kind, copied, written, copied)
    assert (got["value"], got["grounded"]) == (value, True)


def test_a_model_that_doubts_the_rules_without_overruling_them_lowers_the_confidence(server):
    got = answer_in_words(server, "We need 3 score eggs.", "number", "3 score", 60, "neither")
    assert got["value"] == 3
    assert got["confidence"] < 0.5


@pytest.mark.parametrize(
    ("option", "value"), [("30 days", "2026-04-09"), ("10 March", "2026-03-10")]
)
def test_the_day_that_a_date_counts_from_can_be_asked_for_too(server, option, value):
    state = "Payment is due 30 days after 10 March 2026."
    assert answer_in_words(server, state, "date", "10 March 2026", "", option)["value"] == value


THIRTY = 123456789012345678901234567890


@pytest.mark.parametrize(
    ("words", "field", "value"),
    [
        ("9400111899223197428491", {"integer": True}, 9400111899223197428491),
        (str(THIRTY), {}, THIRTY),
        (f"-{THIRTY:,}", {}, -THIRTY),
        (f"{THIRTY:,}".replace(",", "."), {}, THIRTY),
        ("9" * 64, {}, 10**64 - 1),
        ("9007199254740993.5", {"integer": True}, 9007199254740994),
        ("0.000000000000000000000125", {}, 1.25e-22),
        ("0.30000000000000004", {}, 0.30000000000000004),
        ("3.14159265358979323846", {"decimals": 2}, 3.14),
        ("10 minutes", {"unit": "hours"}, 1 / 6),
    ],
)
def test_a_long_number_is_exact(server, words, field, value):
    got = answer(server, f"Box 7 has {words} on it", {"type": "number", **field}, f'"{words}"')
    assert (got["value"], type(got["value"]), got["grounded"]) == (value, type(value), True)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("1.234567890123456789", "more digits than a float holds"),
        ("$12,345,678,901,234,567.89", "more digits than a float holds"),
        ("1" * 65, "over 64 digits"),
        ("0." + "3" * 5000, "over 64 digits"),
        (f"{10**200:,}", "over 64 digits"),
    ],
    ids=lambda it: it[:24],
)
def test_a_number_that_cannot_be_exact_is_refused_if_it_is_the_answer(server, words, problem):
    state = f"Box 7 has {words} on it"
    assert answer(server, state, {"type": "number"}, '"7"')["value"] == 7
    server.engine.logits = replying(x=f'"{words}"')
    message = refusal(server.post({"state": state, "fields": {"x": {"type": "number"}}}), 400)
    assert message.startswith("fields.x: ")
    assert problem in message


def test_a_time_keeps_its_zone(server):
    state = "Tokyo opens at 09:00 +0900, Lima at 09:00 -0500 and the shop at 10:00."
    got = answer(server, state, {"type": "time"}, '"09:00 -0500"')
    assert (got["value"], got["time_zone"]) == ("09:00:00", "-05:00")
    assert "time_zone" not in answer(server, state, {"type": "datetime"}, '"10:00"')
    got = answer(server, "Opens at 09:00 +0900", {"type": "time"}, '"09:00"')
    assert (got["text"], got["time_zone"]) == ("09:00 +0900", "+09:00")


def test_a_korean_name_can_be_chosen_without_its_particle(server):
    assert answer(server, "내일 부산에서 만나요.", {"type": "text"}, '"부산"')["span"] == [3, 5]


def test_a_locale_sets_the_separators(server):
    values = [
        answer(server, "1.250", {"type": "number"}, '"1.250"', options={"locale": locale})["value"]
        for locale in ("de", "es_MX")
    ]
    assert values == [1250, 1.25]


def test_the_question_lends_its_tense(server):
    asked = {"type": "date", "instructions": "When was it sent?"}
    assert answer(server, "Friday", asked, '"Friday"')["value"] == "2026-02-27"
    assert answer(server, "Friday", {"type": "date"}, '"Friday"')["value"] == "2026-03-06"


@pytest.mark.parametrize(("day", "value"), [("5 March", "2024-03-05"), ("3 May", "2024-05-03")])
def test_the_model_settles_a_date_that_reads_two_ways(server, day, value):
    server.engine.logprobs = favouring(day)
    assert extract(server, "03/05/2024", {"x": {"type": "date"}})["answers"]["x"]["guess"] == value


def test_its_doubt_about_such_a_date_lowers_the_confidence(server):
    got = answer(server, "03/05/2024", {"type": "date"}, '"03/05/2024"', p_null=0.4)
    assert got["confidence"] == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("field", "words", "value"),
    [
        ({"type": "text"}, "a red disc", "a red disc"),
        ({"type": "number"}, "$1,250.5", 1250.5),
        ({"type": "date"}, "2024-02-29", "2024-02-29"),
        ({"type": "datetime"}, "2024-02-29T09:30", "2024-02-29T09:30:00"),
        ({"type": "duration", "unit": "days"}, "2 weeks", 14),
    ],
)
def test_with_an_image_the_model_spells_the_value(server, field, words, value):
    got = answer(server, None, field, f'"{words}"', p_null=0.3, images=[inline(drawing())])
    assert (got["value"], got["p_null"]) == (value, pytest.approx(0.3))


def test_a_value_that_no_finder_saw_needs_a_surer_model(server):
    sure, unsure = (
        answer(server, "am 5. März 2024", {"type": "date"}, '"2024-03-05"', p) for p in (0.01, 0.2)
    )
    assert (sure["value"], unsure["value"], unsure["guess"]) == ("2024-03-05", None, "2024-03-05")


@pytest.mark.parametrize(("threshold", "value"), [(0.5, None), (0.8, "Anna")])
def test_p_null_is_read_from_the_labels_and_the_guess_stays(server, threshold, value):
    got = answer(server, "Anna", {"type": "text", "null_threshold": threshold}, '"Anna"', 0.7)
    assert (got["value"], got["guess"], got["p_null"]) == (value, "Anna", pytest.approx(0.7))


def test_confidence_is_the_probability_of_the_values_tokens(server):
    server.engine.logits = noise(0, spread=0)
    got = extract(server, "1 2 3 4", {"x": {"type": "number"}})["answers"]["x"]
    # One of four digits, and then the end and not the space.
    assert got["confidence"] == pytest.approx(1 / 4 * 1 / 2)


def test_a_blank_state_has_no_text(server):
    got = answer(server, " \n", {"type": "text"}, '"a"')
    assert got == {"type": "text", "value": None, "confidence": 0, "p_null": 1}


def test_a_list_gives_each_repeat_its_own_span(server):
    field = {"type": "list", "items": "text"}
    got = answer(server, "tea, jam, tea", field, '["tea", "jam", "tea"]')
    assert got["spans"] == [[0, 3], [5, 8], [10, 13]]


def test_a_list_ends_when_the_state_has_no_more(server):
    field = {"type": "list", "items": "number"}
    assert answer(server, "$5, $7, $5", field, '["5", "7", "5", "5"]')["value"] == [5, 7, 5]


def test_a_list_is_empty_when_the_labels_say_so(server):
    got = answer(server, "Friday", {"type": "list", "items": "date"}, '["Friday"]', p_null=0.9)
    assert (got["value"], got["confidence"]) == ([], pytest.approx(0.9))


def test_long_text_is_cut_and_says_so(server):
    state = "é" + "wörd " * 100
    server.engine.logits, server.engine.logprobs = replying(x=f'"{state}"'), absent(0.1)
    body = extract(server, state, {"x": {"type": "text"}})
    assert body["truncated"]
    assert body["usage"]["output_tokens"] == MAX_TOKENS + 1


def test_a_long_list_is_cut_and_says_so(server):
    numbers = [*range(100, 150)]
    server.engine.logits = replying(x=str([*map(str, numbers)]).replace("'", '"'))
    server.engine.logprobs = absent(0.1)
    body = extract(server, numbers, {"x": {"type": "list", "items": "number"}})
    assert (body["truncated"], body["answers"]["x"]["value"]) == (True, numbers[:MAX_ITEMS])


def test_a_forecast_reads_each_interval_from_its_own_labels(server):
    server.engine.logprobs = lambda prompt, labels: favouring(
        "70 to 80" if "2 weeks after" in prompt else "20 to 30"
    )(prompt, labels)
    field = {"type": "forecast", "min": 0, "max": 100, "step": 5, "horizon": 2, "interval": "week"}
    got = extract(server, "", {"x": field}, options={"include_quantiles": True})["answers"]["x"]
    assert got["value"] == [25, 75]
    assert [len(step["quantiles"]) for step in got["steps"]] == [99, 99]
