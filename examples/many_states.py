"""Routes several messages in one request: `python examples/many_states.py [URL]`."""

import sys

import httpx2

url = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000"
states = ["I was charged twice for my order.", None, "My parcel is a week late."]
team = {
    "type": "choice",
    "instructions": "Which team should handle this message?",
    "criteria": {"billing": "payments and refunds", "shipping": "deliveries and lost parcels"},
}

body = {"states": states, "questions": {"team": team}}
reply = httpx2.post(f"{url}/v1/systemone/batch", json=body, timeout=90).raise_for_status()
for state, result in zip(states, reply.json()["results"], strict=True):
    if "error" in result:  # null is no state, and fails alone
        print(f"error: {result['error']['message']}")
    else:
        print(f"{result['answers']['team']['choice']}: {state}")
