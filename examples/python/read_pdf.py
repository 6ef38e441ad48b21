"""Asks about a PDF, and names the pages: `python examples/python/read_pdf.py [URL]`."""

import sys
from pathlib import Path

from systemone import Noul, NumberField, SystemOne

lease = Path(__file__).with_name("lease.pdf")
with SystemOne(url=sys.argv[1] if sys.argv[1:] else None) as one:
    response = one.decide(lease, {"pets": Noul(instructions="Does the text mention dogs?")})
    print(f"pets: {response.answers['pets'].noul:.2f}, on page {response.pages['pets']}")

    extraction = one.extract(lease, {"rent": NumberField(instructions="The monthly rent")})
    print(f"rent: {extraction.answers['rent'].value}, on page {extraction.pages['rent']}")
