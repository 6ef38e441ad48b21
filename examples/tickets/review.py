"""Labels the audit sample as a reviewer would, from the CSV files: `python review.py [URL]`."""

import csv
import sys

from systemone import SystemOne

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
known = {}
for name in ("test.csv", "later.csv"):
    with open(name, newline="") as file:
        for row in csv.DictReader(file):
            known[row["text"]] = {"team": row["team"], "refund": row["refund"] == "yes"}

with SystemOne(url=url) as one:
    while items := one.audits():
        for item in items:
            label = known[item.state][item.question]
            one.feedback(item.decision_id, {item.question: label}, audit=True)
