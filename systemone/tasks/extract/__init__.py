"""Extracts typed values from a state. Start at `task.py`; docs/extraction.md has the rules."""
