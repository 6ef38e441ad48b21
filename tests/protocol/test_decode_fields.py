import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from systemone.config.catalog import LimitOverrides
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.protocol.decode_fields import KEYS
from systemone.protocol.errors import SystemOneError
from systemone.protocol.fields import ExtractRequest
from systemone.tasks.registry import decode

LIMITS = limits_for(LimitOverrides(), Settings())
RANGE = {"type": "estimate", "min": 0, "max": 10}
RECORDS = {"type": "list", "items": {"a": {"type": "text"}}}
DAYS = {"type": "estimate", "min": "2024-01-01", "max": "2025-01-01"}


def decoded(refuse_unknown_keys=True, **changes):
    body = {"state": "Five.", "fields": {"a": {"type": "text"}}, **changes}
    return decode(
        json.dumps(body).encode(), LIMITS, refuse_unknown_keys=refuse_unknown_keys
    ).request


def refused(**changes):
    with pytest.raises(SystemOneError) as caught:
        decoded(**changes)
    assert caught.value.code == "INVALID_REQUEST"
    return str(caught.value)


@pytest.mark.parametrize(
    ("field", "option", "says"),
    [
        ({}, "type", "is missing"),
        ({"type": "string"}, "type", "`text`"),
        ({"type": "score"}, "type", "`questions`"),
        ({"type": "boolean"}, "type", "`noul`"),
        ({"type": "choice"}, "criteria", "is missing"),
        ({"type": "noul", "null_threshold": 0.5}, "null_threshold", "not an option of `noul`"),
        ({"type": "list", "items": {}}, "items", "1 to 16 fields"),
        ({"type": "list", "items": {"type": "text"}}, "items", "without a name"),
        ({"type": "list", "items": {"a": {"type": "noul"}}}, "items", "only choice and noul"),
        ({"type": "list", "items": {"a": RANGE}}, "items.a.type", "cannot hold `estimate`"),
        (RECORDS | {"unit": "kg"}, "unit", "a field of the record"),
        (RECORDS | {"items": {"a": {"type": "number", "decimals": 9}}}, "items.a.decimals", "0 to"),
        ({"type": "text", "unit": "kg"}, "unit", "not an option of `text`"),
        ({"type": "date", "decimals": 2}, "decimals", "only of number, duration, list"),
        ({"type": "number", "min": 0}, "min", "only of estimate, forecast"),
        ({"type": "text", "instruction": "Who?"}, "instruction", "`instructions`"),
        ({"type": "text", "instructions": 5}, "instructions", "give a string"),
        ({"type": "text", "null_threshold": 0}, "null_threshold", "above 0"),
        ({"type": "number", "decimals": 7}, "decimals", "0 to 6"),
        ({"type": "number", "integer": "yes"}, "integer", "true or false"),
        ({"type": "duration", "unit": "minute"}, "unit", "`minutes`"),
        ({"type": "list"}, "items", "is missing"),
        ({"type": "list", "items": "time"}, "items", "text, number, date"),
        ({"type": "list", "items": "text", "decimals": 1}, "decimals", "list of text"),
        ({"type": "list", "items": "text", "null_threshold": 0.5}, "null_threshold", "`list`"),
        ({"type": "estimate", "min": 0}, "max", "is missing"),
        (RANGE | {"min": 10}, "min", "not below `max`"),
        (RANGE | {"max": "2024-01-01"}, "max", "same kind"),
        (RANGE | {"scale": "log"}, "scale", "above 0"),
        (RANGE | {"scale": "log", "min": -1}, "scale", "above 0"),
        (RANGE | {"scale": " - at `$.fields["}, "scale", "linear, log"),
        (RANGE | {"step": 0}, "step", "above 0"),
        (RANGE | {"step": "month"}, "step", "is for dates"),
        (RANGE | {"horizon": 2}, "horizon", "only of forecast"),
        (RANGE | {"type": "forecast", "horizon": 65}, "horizon", "1 to 64"),
        (RANGE | {"type": "forecast", "interval": "daily"}, "interval", "day, week"),
        (DAYS | {"min": "2023-02-29"}, "min", "no date"),
        (DAYS | {"max": "2023-01-01"}, "min", "not below `max`"),
        (DAYS | {"scale": "log"}, "scale", "`linear`"),
    ],
)
def test_a_faulty_field_is_named_with_its_option(field, option, says):
    message = refused(fields={"fine": {"type": "text"}, "due.at": field})
    assert message.startswith(f"fields.due.at.{option}: ")
    assert says in message


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        ({"questions": {"q": {"type": "noul"}}}, "fields"),
        ({"fields": {}}, "fields"),
        ({"fields": [{"type": "text"}]}, "fields"),
        ({"fields": None}, "fields"),
        ({"fields": {f"f{n}": {"type": "text"} for n in range(65)}}, "fields"),
        ({"fields": {"due date": {"type": "date"}}}, "fields.due date"),
        ({"fields": {"1st": {"type": "date"}}}, "fields.1st"),
        ({"fields": {"a": "text"}}, "fields.a"),
        ({"reference_date": "2023-02-29"}, "reference_date"),
        ({"reference_date": "5/3/2024"}, "reference_date"),
        ({"options": {"quantiles": True}}, "options.quantiles"),
        ({"options": {"include_quantiles": 1}}, "options.include_quantiles"),
        ({"options": {"locale": "German"}}, "options.locale"),
        ({"options": {"locale": "../de"}}, "options.locale"),
        ({"options": {"locale": ""}}, "options.locale"),
        ({"state": None}, "state"),
        ({"state": 5}, "state"),
    ],
)
def test_a_faulty_request_is_refused_by_place(changes, place):
    assert refused(**changes).startswith(f"{place}: ")


def test_images_may_stand_for_the_state():
    assert decoded(state=None, images=["aGk="]).state is None


def test_ignoring_unknown_keys_still_refuses_another_types_option():
    assert decoded(False, fields={"a": {"type": "text", "hint": 1}}, extra=1).fields.keys() == {"a"}
    wrong = {"a": {"type": "text", "unit": "kg"}}
    assert refused(refuse_unknown_keys=False, fields=wrong).startswith("fields.a.unit: ")


VALUES = st.sampled_from(
    [None, True, -1, 0, 2, 0.5, 10**30, 1e308, "", "log", "year", "text", "2024-02-29", [], {}]
)


@given(
    st.sampled_from(sorted(KEYS)).flatmap(
        lambda kind: st.fixed_dictionaries(
            {"type": st.just(kind)}, optional=dict.fromkeys(KEYS[kind][1:], VALUES)
        )
    )
)
def test_any_options_are_taken_or_refused_by_the_fields_name(field):
    try:
        outcome = decoded(fields={"a": field})
    except SystemOneError as error:
        outcome = str(error)
    assert isinstance(outcome, ExtractRequest) or outcome.startswith("fields.a.")
