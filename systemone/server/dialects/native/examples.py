"""The examples in `/openapi.json`. The tests send each request, and check each reply's shape."""

from typing import Any

_STATE = "I was charged twice for my order of 3 March. Please refund the second 49.90 EUR."
_TEAMS = {"billing": "payments and refunds", "shipping": "deliveries and lost parcels"}
_LEVELS = ["can wait", "today", "right now"]
_MODEL = "Qwen3-4B-Instruct"

DECISION_REQUEST = {
    "state": _STATE,
    "questions": {
        "refund": {"type": "noul", "instructions": "Does the customer want money back?"},
        "team": {"type": "choice", "instructions": "Which team is it for?", "criteria": _TEAMS},
        "urgency": {"type": "score", "instructions": "How urgent is it?", "criteria": _LEVELS},
    },
}
DECISION_RESPONSE = {
    "model": _MODEL,
    "answers": {
        "refund": {"type": "noul", "noul": 0.98},
        "team": {
            "type": "choice",
            "choice": "billing",
            "confidence": 0.9,
            "probabilities": {"billing": 0.95, "shipping": 0.05},
        },
        "urgency": {
            "type": "score",
            "score": 1.1,
            "confidence": 0.55,
            "legend": {str(index): level for index, level in enumerate(_LEVELS)},
            "probabilities": {"0": 0.1, "1": 0.7, "2": 0.2},
        },
    },
    "usage": {"input_tokens": 240, "output_tokens": 3},
}

BATCH_REQUEST = {
    "states": [_STATE, "Where is my parcel?"],
    "questions": {"refund": {"type": "noul", "instructions": "Does the customer want money back?"}},
}
BATCH_RESPONSE = {
    "results": [
        {
            "model": _MODEL,
            "answers": {"refund": {"type": "noul", "noul": noul}},
            "usage": {"input_tokens": tokens, "output_tokens": 1},
        }
        for noul, tokens in ((0.98, 70), (0.01, 50))
    ],
    "usage": {"input_tokens": 120, "output_tokens": 2},
}

EXTRACTION_REQUEST = {
    "state": _STATE,
    "fields": {"amount": {"type": "number", "instructions": "The sum to refund", "unit": "EUR"}},
}
EXTRACTION_RESPONSE = {
    "model": _MODEL,
    "answers": {
        "amount": {"type": "number", "value": 49.9, "guess": 49.9, "confidence": 0.9, "p_null": 0.1}
    },
    "truncated": False,
    "usage": {
        "input_tokens": 90,
        "output_tokens": 6,
        "state_tokens": 30,
        "image_tokens": 0,
        "schema_tokens": 60,
        "passes": 2,
    },
}

RECORDS_REQUEST = {
    "state": "Desk lamp: 24.00 EUR\nOffice chair: 149.00 EUR",
    "fields": {
        "lines": {
            "type": "list",
            "instructions": "The items that were ordered",
            "items": {"product": {"type": "text"}, "price": {"type": "number"}},
        }
    },
}

ERROR: dict[str, Any] = {
    "error": {
        "code": "INVALID_REQUEST",
        "message": "questions.refund.type: a yes/no question has the type `noul`",
        "detail": {"place": "questions.refund.type"},
        "request_id": "3f9c1b7e5a2d4c60b8e1f0a97d6c5b43",
    },
    "request_id": "3f9c1b7e5a2d4c60b8e1f0a97d6c5b43",
}
