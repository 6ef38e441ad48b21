"""Finds the part of a long log that answers a question: `python examples/long_state.py [URL]`."""

import sys

import httpx2

url = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000"
lines = [f"Day {day}: the parcels went out on time." for day in range(1, 31)]
lines[21] = "Day 22: a fire broke out in the warehouse, and the building was evacuated."
state = "\n".join(lines)

body = {
    "state": state,
    "questions": {"fire": {"type": "noul", "instructions": "Does the text mention a fire?"}},
    # Without `max_tokens`, a window is as long as the model's context allows.
    "windows": {"combine": "any", "max_tokens": 100},
}
reply = httpx2.post(f"{url}/v1/systemone", json=body, timeout=90).raise_for_status().json()
answer = reply["answers"]["fire"]
start, end = answer["span"]
print(f"{answer['noul']:.2f}, from this one of {reply['diagnostics']['windows']} windows:")
print(state[start:end])
