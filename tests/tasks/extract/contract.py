"""What any reply must be, whatever the model. It covers all that @system-one-ai/core checks."""

import datetime
import math
import re

SHAPES = {
    "date": r"\d{4}-\d\d-\d\d",
    "time": r"\d\d:\d\d:\d\d",
    "datetime": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d",
}
USAGE = {"input_tokens", "output_tokens", "state_tokens", "image_tokens", "schema_tokens", "passes"}
EVERY_TYPE = {
    "who": {"type": "text", "null_threshold": 1},
    "amount": {"type": "number", "decimals": 2, "unit": "m"},
    "count": {"type": "number", "integer": True},
    "day": {"type": "date"},
    "hour": {"type": "time"},
    "moment": {"type": "datetime"},
    "wait": {"type": "duration", "unit": "hours", "decimals": 1},
    "names": {"type": "list", "items": "text"},
    "prices": {"type": "list", "items": "number"},
    "days": {"type": "list", "items": "date"},
    "lines": {
        "type": "list",
        "items": {"what": {"type": "text"}, "cost": {"type": "number"}, "ok": {"type": "noul"}},
    },
    "currency": {"type": "choice", "criteria": {"EUR": None, "USD": "dollars"}},
    "paid": {"type": "noul", "instructions": "Is it paid?"},
    "size": {"type": "estimate", "min": 1, "max": 1000, "scale": "log"},
    "sales": {"type": "forecast", "min": "2020-01-01", "max": "2030-01-01", "horizon": 2},
}


def extract(server, state, fields, **rest):
    """A reply that has been held to the contract."""
    request = {"state": state, "fields": fields, "reference_date": "2026-03-04", **rest}
    reply = server.post(request)
    assert reply.status_code == 200, reply.text
    body = reply.json()
    assert body["model"]
    assert isinstance(body["truncated"], bool)
    assert body["usage"].keys() == USAGE
    assert all(type(count) is int and count >= 0 for count in body["usage"].values())
    assert list(body["answers"]) == list(fields)
    quoted = None if rest.get("images") else body.get("state_text", state)
    for name, field in fields.items():
        _check(field, body["answers"][name], quoted)
    return body


def _check(field, answer, quoted):
    assert answer["type"] == field["type"]
    # The SDK refuses null anywhere else.
    assert all(value is not None for key, value in answer.items() if key != "value")
    if field["type"] == "estimate":
        _check_estimate(field, answer)
    elif field["type"] == "forecast":
        assert len(answer["steps"]) == field.get("horizon", 1)
        for key in ("value", "median", "p10", "p90"):
            assert answer[key] == [step[key] for step in answer["steps"]]
        for step in answer["steps"]:
            _check_estimate(field, step)
    elif field["type"] == "choice":
        assert answer["value"] == answer["choice"]
        assert list(answer["probabilities"]) == list(field["criteria"])
    elif field["type"] == "noul":
        assert answer["value"] is (answer["noul"] >= 0.5)
    elif isinstance(field.get("items"), dict):
        _check_records(field, answer, quoted)
    elif field["type"] == "list":
        _check_list(field, answer, quoted)
    else:
        _check_one(field, answer, quoted)


def _check_one(field, answer, quoted):
    assert all(0 <= answer[key] <= 1 for key in ("confidence", "p_null"))
    is_null = answer["p_null"] > answer.get("null_threshold", field.get("null_threshold", 0.5))
    assert answer["value"] == (None if is_null else answer.get("guess"))
    if "guess" in answer:
        _check_type(field["type"], field, answer["guess"])
    if field["type"] == "text" and quoted is not None and "guess" in answer:
        assert quoted[slice(*answer["span"])] == answer["guess"]
    elif "span" in answer:
        assert quoted[slice(*answer["span"])] == answer["text"]
    elif field["type"] != "text" and quoted is not None:
        assert not answer.get("grounded")


def _check_records(field, answer, quoted):
    assert len(answer["value"]) == len(answer["records"]) == len(answer["confidences"])
    for index, record in enumerate(answer["records"]):
        assert answer["value"][index] == {name: record[name]["value"] for name in field["items"]}
        for name, inner in field["items"].items():
            _check(inner, record[name], quoted)
        if quoted is not None:
            row_start, row_end = answer["spans"][index]
            spans = sorted(inner["span"] for inner in record.values() if "span" in inner)
            ends = [row_start, *(end for span in spans for end in span), row_end]
            assert ends == sorted(ends)


def _check_list(field, answer, quoted):
    assert 0 <= answer["confidence"] <= 1
    for item in answer["value"]:
        _check_type(field["items"], field, item)
    if field["items"] != "text":
        assert len(answer["confidences"]) == len(answer["value"])
    elif quoted is not None:
        assert [quoted[start:end] for start, end in answer["spans"]] == answer["value"]
        ends = [end for span in sorted(answer["spans"]) for end in span]
        assert ends == sorted(ends)


def _check_type(kind, field, value):
    if kind == "text":
        assert value.strip()
    elif kind in SHAPES:
        assert re.fullmatch(SHAPES[kind], value)
        getattr(datetime, kind).fromisoformat(value)
    else:
        assert type(value) in ((int,) if field.get("integer") else (int, float))
        assert math.isfinite(value)
        assert "decimals" not in field or round(value, field["decimals"]) == value


def _check_estimate(field, answer):
    assert field["min"] <= answer["p10"] <= answer["median"] <= answer["p90"] <= field["max"]
    assert all(field["min"] <= answer[key] <= field["max"] for key in ("value", "mean"))
    assert ("p_below" in answer) == ("p_above" in answer) != isinstance(field["min"], str)
