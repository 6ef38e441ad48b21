"""The frozen calibration, as if it had been made on a test's server, and questions for it."""

import json
from pathlib import Path

FROZEN = Path(__file__).parent / "version-1.json"
TEAM = {"type": "choice", "instructions": "Which team?", "criteria": {"a": "first", "b": None}}


def write_calibration(path, server, threshold=0.9, **changes):
    base = server.post().json()["diagnostics"]["base_fingerprint"]
    calibration = json.loads(FROZEN.read_text()) | {"base_fingerprint": base} | changes
    calibration["questions"]["team"]["threshold"]["probability"] = threshold
    Path(path).write_text(json.dumps(calibration))
    return str(path)


def ask(server, lead, question=TEAM, id="any id", **members):
    """The raw logit of the first option is `lead` above the second's."""
    server.engine.logprobs = lambda _, labels: [-20 + lead * ("A" in label) for label in labels]
    reply = server.post({"state": "s", "questions": {id: question}, **members}).json()
    return reply["answers"][id], reply["diagnostics"]["questions"][id]
