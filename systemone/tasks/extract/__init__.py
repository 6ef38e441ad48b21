"""Extracts typed values from a state. Start at `task.py`, or docs/guides/extraction.md."""
