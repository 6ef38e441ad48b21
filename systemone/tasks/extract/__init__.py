"""Typed values from a state. `extractor.py` has the steps; docs/extraction.md the rules."""
