"""Ranks help articles for a query: `python examples/rerank/rerank.py [URL]`."""

import sys

import httpx2

url = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000"
documents = [
    "We ship to 40 countries.",
    "A refund will take five days to reach your card.",
    "Gift cards cannot be exchanged for cash.",
]

body = {"query": "How long does a refund take?", "documents": documents}
reply = httpx2.post(f"{url}/v2/rerank", json=body, timeout=90).raise_for_status()
for result in reply.json()["results"]:
    # `accept` is there if the server has loaded a cut-off.
    verdict = "" if result.get("accept", True) else " (below the cut-off)"
    print(f"{result['relevance_score']:.3f} {documents[result['index']]}{verdict}")
