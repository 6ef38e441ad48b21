"""Chooses among 400 categories with a shortlist: `python examples/large_taxonomy.py [URL]`."""

import itertools
import sys

import httpx2

MATERIALS = """bamboo brass canvas ceramic copper cork cotton felt glass granite
leather linen marble oak paper plastic rubber silk steel wool"""
PRODUCTS = """basket belt blanket bottle bowl chair clock curtain hat kettle
lamp mat mirror mug shelf sofa table tray vase wallet"""

url = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000"
names = [" ".join(pair) for pair in itertools.product(MATERIALS.split(), PRODUCTS.split())]
category = {
    "type": "choice",
    "instructions": "Which category does this listing belong to?",
    "criteria": dict.fromkeys(names),
    "shortlist": 5,
}

body = {"state": "Stovetop kettle of hammered copper, 2 litres", "questions": {"c": category}}
reply = httpx2.post(f"{url}/v1/systemone", json=body, timeout=90).raise_for_status()
answer = reply.json()["answers"]["c"]
print(f"{answer['choice']}, out of: {', '.join(answer['shortlist'])}")
