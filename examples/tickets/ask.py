"""Routes the tickets of a CSV file through a server: `python ask.py FILE [URL]`."""

import csv
import json
import sys
from pathlib import Path

from systemone import SystemOne

url = sys.argv[2] if len(sys.argv) > 2 else "http://127.0.0.1:8000"
questions = json.loads(Path("questions.json").read_text())
with open(sys.argv[1], newline="") as file:
    rows = list(csv.DictReader(file))

accepted = wrong = 0
with SystemOne(url=url) as one:
    for row in rows:
        reply = one.decide(row["text"], questions)
        if reply.diagnostics.questions["team"].accept:
            accepted += 1
            wrong += reply.answers["team"].choice != row["team"]
print(f"{len(rows)} tickets, {accepted} accepted, {wrong} of those wrong")
